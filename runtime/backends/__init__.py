"""One module for each runtime, named after the prefix of its devices. Adding one changes no other file.

Each offers `known_devices(core)`, `present_devices(core)` and
`open_device(device, options, core, own_defaults)`.
"""
