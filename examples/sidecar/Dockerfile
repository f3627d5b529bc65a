# From the repository's root: docker build -f examples/sidecar/Dockerfile .
FROM python:3.11-slim AS build
WORKDIR /source
COPY setup.cfg setup.py README.md LICENSE ./
COPY deepseek_asgi deepseek_asgi
RUN python -m venv /opt/gateway && /opt/gateway/bin/pip install --no-cache-dir ".[redis,fast]"

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home gateway
COPY --from=build /opt/gateway /opt/gateway
COPY examples/sidecar/sidecar.toml /etc/sidecar.toml
ENV PATH=/opt/gateway/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
EXPOSE 8000
HEALTHCHECK --interval=5s --timeout=3s --start-period=15s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
# No shell in between, so that SIGTERM reaches the gateway.
CMD ["deepseek-asgi", "serve", "--config", "/etc/sidecar.toml"]
