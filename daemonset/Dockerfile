# From the repository's root:
#   docker build -f daemonset/Dockerfile -t IMAGE .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml requirements.txt README.md LICENSE ./
COPY airflow_plugin airflow_plugin
COPY collector collector
COPY dashboards dashboards
RUN pip wheel --no-deps --wheel-dir /wheel . \
    && python -m venv --without-pip /opt/podlight \
    && pip --python /opt/podlight/bin/python install --constraint requirements.txt \
        "$(ls /wheel/*.whl)[collector,aws]"

FROM python:3.11-slim
# That image has no compiled standard library, and on a read-only root every start would compile it.
RUN python -m compileall -q -x 'site-packages|idlelib|lib2to3|tkinter|/test' /usr/local/lib/python3.11
COPY --from=build /opt/podlight /opt/podlight
ENV PATH=/opt/podlight/bin:/usr/local/bin:/usr/bin:/bin
ENV PYTHONUNBUFFERED=1
USER 49465:49465
ENTRYPOINT ["podlight"]
