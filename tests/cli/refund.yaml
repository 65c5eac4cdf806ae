id: refund_order
version: 1
entry: lookup
input: {type: object, required: [order_id], properties: {order_id: {type: string}}}
budget: {steps: 3, attempts: 8, cost: 3}
nodes:
  - {id: lookup, kind: step, operation_ref: find_order, input: input.order_id, save_as: order, next: eligible}
  - {id: eligible, kind: decide, predicate_ref: refundable, input: state.order, on_true: pay, on_false: denied}
  - id: pay
    kind: step
    operation_ref: refund
    input: {order_id: state.order.id, amount_cents: state.order.total_cents}
    save_as: receipt
    next: done
  - {id: done, kind: complete, output: state.receipt}
  - {id: denied, kind: fail, reason: not_refundable}
