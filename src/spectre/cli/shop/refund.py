def refund_order(order_id: str):
    """Refund an order. A person approves large ones."""
    order = find_order(order_id)
    if order.refunded:
        raise OperationError("not_refundable", f"{order.id} has been refunded already")
    if order.total_cents > 10_000 and not wait("approval", bool, timeout=timedelta(days=2)):
        raise OperationError("not_approved")
    return refund(order_id=order.id, amount_cents=order.total_cents)
