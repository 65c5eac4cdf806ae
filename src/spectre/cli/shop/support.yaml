id: support
version: 1

routes:
  - {id: refund, match: "refund order {order_id}", work: refund_order, input: {order_id: input.params.order_id}}
  - {id: other, fallback: true, work: triage, input: {text: input.text}}

examples:
  positive: ["refund order A-17"]

prompts:
  triage:
    template: "A customer wrote to our shop. Say what the message is about and whether it is urgent: {{input.text}}"
    placeholders: [input.text]
    token_cap: 1000

programs:
  - id: refund_order
    version: 1
    entry: lookup
    input: {type: object, required: [order_id], properties: {order_id: {type: string}}}
    budget: {steps: 5, attempts: 12, cost: 3}
    nodes:
      - {id: lookup, kind: step, operation_ref: find_order, input: input.order_id, save_as: order, next: eligible}
      - {id: eligible, kind: decide, predicate_ref: refundable, input: state.order, on_true: large, on_false: denied}
      - {id: large, kind: decide, when: "= state.order.total_cents > 100000", on_true: refer, on_false: pay}
      - id: pay
        kind: step
        operation_ref: refund
        input: {order_id: state.order.id, amount_cents: state.order.total_cents}
        save_as: receipt
        next: count
      - {id: count, kind: step, operation_ref: tally, input: state.receipt, next: done}
      - {id: done, kind: complete, output: state.receipt}
      - {id: denied, kind: fail, reason: not_refundable}
      - {id: refer, kind: fail, reason: over_support_limit}

  - id: triage
    version: 1
    entry: classify
    input: {type: object, required: [text], properties: {text: {type: string}}}
    budget: {steps: 1, attempts: 3, cost: 3}
    nodes:
      - {id: classify, kind: infer, operation_ref: triage, prompt_ref: triage, save_as: triage, next: done}
      - {id: done, kind: complete, output: state.triage}
