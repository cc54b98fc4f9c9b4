"""The data that all higher layers share: plans, problems, devices, options and errors."""
