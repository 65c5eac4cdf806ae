id: refund
version: 1
description: Refund an order. A person approves a large amount.
entry: large
input:
  type: object
  required: [order_id, amount_cents]
  properties: {order_id: {type: string}, amount_cents: {type: integer, minimum: 1}}
  additionalProperties: false
budget: {steps: 8, attempts: 15, cost: 3}
nodes:
  large: {kind: decide, predicate: needs_approval, input: input, on_true: rounds, on_false: pay}
  rounds:
    kind: repeat
    items: # These are computed once, so a late reminder does not move the deadlines after it.
      - {to: {fixed: manager}, subject: {fixed: Request}, until: "= datetime.now() + timedelta(days=1)"}
      - {to: {fixed: manager}, subject: {fixed: Reminder}, until: "= datetime.now() + timedelta(days=3)"}
      - {to: {fixed: finance}, subject: {fixed: Escalation}, until: "= datetime.now() + timedelta(days=7)"}
    max_iterations: 3
    save_as: round
    body: notify
    next: unanswered
  notify:
    kind: step
    operation: notify
    input:
      to: state.round.item.to
      text: "= f'{state.round.item.subject}: refund {input.amount_cents / 100:.2f} for order {input.order_id}?'"
    next: ask
  ask:
    kind: wait
    description: An approver decides, unless the customer withdraws the request.
    signals:
      decision:
        payload:
          type: object
          required: [verdict, order_id, amount_cents]
          properties: {verdict: {enum: [approve, reject]}, order_id: {type: string}, amount_cents: {type: integer}}
          additionalProperties: false
        save_as: decision
        next: verdict
      cancel: {next: cancelled}
    until: state.round.item.until
    continues: true # Every round has the same link.
    on_timeout: rounds
  verdict: {kind: switch, value: state.decision.verdict, cases: {approve: pay, reject: rejected}}
  pay: {kind: step, operation: refund, input: input, next: done}
  done: {kind: complete, output: last_result}
  rejected: {kind: fail, reason: rejected}
  cancelled: {kind: fail, reason: cancelled}
  unanswered: {kind: fail, reason: unanswered}
