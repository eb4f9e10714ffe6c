"""What can be evaluated: trained models, prompted models, callables, endpoints and files."""
