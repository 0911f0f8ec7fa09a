# From the project's root: docker build -f deploy/Dockerfile -t resque-bridge .
FROM python:3.14-slim AS build
WORKDIR /usr/src/resque-bridge
COPY requirements.txt requirements-dev.txt ./
RUN python -m venv /opt/resque-bridge \
 && /opt/resque-bridge/bin/pip install --quiet --no-cache-dir -r requirements.txt
COPY pyproject.toml README.md ./
COPY bridge bridge
# "[otel]" adds OpenTelemetry, whose pins are in requirements-dev.txt.
ARG EXTRAS=""
RUN /opt/resque-bridge/bin/pip install --quiet --no-cache-dir -c requirements-dev.txt ".$EXTRAS"

FROM python:3.14-slim
COPY --from=build /opt/resque-bridge /opt/resque-bridge
ENV PATH=/opt/resque-bridge/bin:$PATH
# Mount bridge.toml here, with its schemas and any processor module.
WORKDIR /etc/resque-bridge
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 8080 50051
ENTRYPOINT ["resque-bridge"]
CMD ["serve"]
