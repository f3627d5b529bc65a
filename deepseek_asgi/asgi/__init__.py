"""The HTTP consumer of the pipeline: routing, access, bodies, streams, disconnects and lifespan."""
