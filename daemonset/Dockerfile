# From the repository's root:
#   docker build -f daemonset/Dockerfile -t IMAGE .
# The base needs a shell, and a Python with pip.
ARG BASE_IMAGE=python:3.15-slim

FROM ${BASE_IMAGE} AS dependencies
# For a mirror of PyPI, or a proxy with its own certificate. None of these reaches the image.
ARG PIP_INDEX_URL
ARG UV_DEFAULT_INDEX
ARG SSL_CERT_FILE
WORKDIR /source
COPY pyproject.toml requirements.txt ./
RUN python -m pip install -q --no-cache-dir --root-user-action=ignore -c requirements.txt uv \
    && python -m venv --without-pip /opt/podlight \
    && uv pip install --quiet --no-cache --python /opt/podlight --compile-bytecode \
        --constraint requirements.txt -r pyproject.toml --extra collector --extra aws

FROM dependencies AS package
ARG UV_DEFAULT_INDEX
ARG SSL_CERT_FILE
COPY README.md LICENSE ./
COPY daemonset/Chart.yaml daemonset/
COPY airflow_plugin airflow_plugin
COPY collector collector
COPY dashboards dashboards
RUN uv pip install --quiet --no-cache --python /opt/podlight --compile-bytecode \
        --no-deps --prefix /package .

FROM ${BASE_IMAGE}
# The base has no compiled standard library, and on a read-only root every start would compile it.
RUN python -m compileall -q -j 0 -x 'site-packages|idlelib|tkinter|/test' \
        "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=dependencies /opt/podlight /opt/podlight
COPY --from=package /package /opt/podlight
ENV PATH=/opt/podlight/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1
USER 49465:49465
ENTRYPOINT ["podlight"]
