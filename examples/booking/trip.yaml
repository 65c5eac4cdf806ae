id: trip
version: 1
entry: flight
input: {type: object, required: [city], properties: {city: {type: string}}}
budget: {steps: 5, attempts: 25}
nodes:
  flight:
    kind: step
    operation: book
    input: {what: {fixed: flight}, city: input.city}
    save_as: booked.flight
    next: room
    on_error: no_trip
    save_error_as: why
  room:
    kind: step
    operation: book
    input: {what: {fixed: room}, city: input.city}
    save_as: booked.room
    next: car
    on_error: undo_flight
    save_error_as: why
  car:
    kind: step
    operation: book
    input: {what: {fixed: car}, city: input.city}
    save_as: booked.car
    next: done
    on_error: undo_room
    save_error_as: why
  done: {kind: complete, output: state.booked}

  # Each failure enters this chain at the last booking that was made.
  undo_room: {kind: step, operation: cancel, input: state.booked.room, next: undo_flight}
  undo_flight: {kind: step, operation: cancel, input: state.booked.flight, next: no_trip}
  no_trip: {kind: fail, reason: not_booked, details: state.why}
