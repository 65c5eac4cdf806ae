def refund_order(order_id: str):
    """Refund an order in full, unless that has been done."""
    order = find_order(order_id)
    if order.refunded:
        raise OperationError("not_refundable", f"{order.id} has been refunded already")
    return refund(order_id=order.id, amount_cents=order.total_cents)
