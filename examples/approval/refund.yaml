id: refund
version: 1
entry: large
input:
  type: object
  required: [order_id, amount_cents]
  properties: {order_id: {type: string}, amount_cents: {type: integer, minimum: 1}}
  additionalProperties: false
budget: {steps: 3, attempts: 6, cost: 3}
nodes:
  large: {kind: decide, predicate: needs_approval, input: input, on_true: ask, on_false: pay}
  ask:
    kind: wait
    signal: decision
    payload:
      type: object
      required: [verdict, order_id, amount_cents]
      properties: {verdict: {enum: [approve, reject]}, order_id: {type: string}, amount_cents: {type: integer}}
      additionalProperties: false
    timeout_ms: 172800000 # two days
    save_as: decision
    next: verdict
    on_timeout: unanswered
  verdict: {kind: switch, value: state.decision.verdict, cases: {approve: pay, reject: rejected}}
  pay: {kind: step, operation: refund, input: input, next: done}
  done: {kind: complete, output: last_result}
  rejected: {kind: fail, reason: rejected}
  unanswered: {kind: fail, reason: unanswered}
