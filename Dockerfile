# Any image with Python 3.11 or later and its venv module.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
ARG UV_VERSION=0.13.15
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv==${UV_VERSION}
ENV UV_PROJECT_ENVIRONMENT=/opt/planeguard UV_PYTHON=python3 UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
WORKDIR /src
COPY pyproject.toml uv.lock ./
RUN /opt/uv/bin/uv sync --locked --no-dev --no-install-project --no-compile-bytecode
COPY README.md LICENSE ./
COPY controllers controllers
RUN /opt/uv/bin/uv sync --locked --no-dev --no-editable --no-compile-bytecode
# Bytecode for the kubernetes package would be a third of the environment, and it is imported only
# for credential plugins, which a Pod does not use.
RUN python3 -m compileall -q -x /site-packages/kubernetes/ /opt/planeguard/lib

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title="planeguard" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/planeguard /opt/planeguard
# The official images ship the standard library without bytecode, and a read-only root file system
# can't keep any. Importing the operator once compiles the modules that it uses.
RUN env -u PYTHONDONTWRITEBYTECODE /opt/planeguard/bin/python -c "import planeguard.cli.main, planeguard.manager.operator"
ENV PATH=/opt/planeguard/bin:${PATH} PYTHONUNBUFFERED=1
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["planeguard"]
CMD ["run"]
