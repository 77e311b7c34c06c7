"""EndpointSlices for hand-written Endpoints."""
