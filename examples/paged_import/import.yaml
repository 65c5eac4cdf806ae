id: import_prices
version: 1
entry: pages
initial: {page: {next: null}, imported: 0}
budget: {steps: 800, attempts: 2000}
nodes:
  pages: {kind: repeat, max_iterations: 100, body: fetch, next: too_long}
  # Each page replaces the last, so the state stays small however long the list is.
  fetch: {kind: step, operation: fetch_page, input: state.page.next, save_as: page, next: save}
  save: {kind: each, operation: save_price, items: state.page.rows, max_items: 5, concurrency: 3, next: total}
  total: {kind: set, value: "= state.imported + len(state.page.rows)", save_as: imported, next: more}
  more: {kind: decide, when: "= state.page.next is not None", on_true: pages, on_false: done}
  done: {kind: complete, output: {imported: state.imported}}
  too_long: {kind: fail, reason: too_many_pages}
