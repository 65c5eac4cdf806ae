id: signup
version: 1
entry: ask
input:
  type: object
  required: [address]
  properties: {address: {type: string, maxLength: 254, pattern: "^[^@\\s]+@[^@\\s]+$"}}
budget: {steps: 3, attempts: 10}
nodes:
  ask: {kind: step, operation: ask_to_confirm, input: input.address, next: link}
  link: {kind: wait, signal: confirmed, timeout_ms: "= timedelta(days=1)", next: welcome, on_timeout: expired}
  welcome: {kind: step, operation: welcome, input: input.address, next: done}
  done: {kind: complete, output: input.address}
  expired: {kind: fail, reason: link_expired}
