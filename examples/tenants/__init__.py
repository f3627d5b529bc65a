"""An example of a multi-tenant FastAPI app."""
