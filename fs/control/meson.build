control_sources = files(
  '../caller.c',
  '../interrupt.c',
  'attributes.c',
  'call.c',
  'control.c',
  'entries.c',
  'io.c',
  'listing.c',
  'nodes.c',
)
