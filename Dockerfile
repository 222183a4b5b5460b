# docker build -t facepin .                              the service
# docker build -t facepin-trainer --target trainer .     the trainer
# docs/deployment.md describes the build arguments.

ARG BASE=python:3.11-slim-bookworm


# pip and the build backend stay out of the environment that is shipped.
FROM ${BASE} AS tools
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ONLY_BINARY=:all: \
    PATH=/opt/tools/bin:$PATH
COPY deploy/image/build.lock /
RUN python3 -m venv --without-pip /opt/facepin \
    && python3 -m venv /opt/tools \
    && pip install --require-hashes -r /build.lock


FROM tools AS wheel
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY service service
COPY trainer trainer
# Removed before the wheel is built, so that no layer of the image holds them.
ARG COMMERCIAL_ONLY=false
RUN case "$COMMERCIAL_ONLY" in \
        true) cd service/facepin/models && ls face68-open.facepin \
              && find . -name '*.facepin' ! -name face68-open.facepin -delete ;; \
        false) ;; \
        *) echo "COMMERCIAL_ONLY must be true or false" >&2; exit 1 ;; \
    esac
RUN hatchling build --target wheel --directory /wheel


FROM tools AS dependencies
COPY deploy/image/service.lock /
RUN pip --python /opt/facepin install --require-hashes -r /service.lock


FROM dependencies AS installed
COPY --from=wheel /wheel /wheel
# pillow-heif's wheels hold x265, which is under the GPL. Without it, HEIC is refused by name.
ARG COMMERCIAL_ONLY=false
RUN [ "$COMMERCIAL_ONLY" = false ] || pip --python /opt/facepin uninstall --yes pillow-heif
COPY deploy/image/trim /
RUN pip --python /opt/facepin install --no-deps /wheel/*.whl \
    && pip --python /opt/facepin check \
    && /opt/facepin/bin/facepin compile


FROM installed AS trainer-files
COPY deploy/image/trainer.lock /
RUN pip --python /opt/facepin install --require-hashes -r /trainer.lock


FROM installed AS service-files
WORKDIR /opt/facepin
RUN rm -r bin/facepin-trainer lib/python*/site-packages/facepin_trainer && sh /trim /opt/facepin
ARG DETECTOR=
ARG HF_ENDPOINT=
ARG COMMERCIAL_ONLY=false
# With no DETECTOR, the service uses the bundled one.
RUN case "$DETECTOR" in \
        yunet) if [ "$COMMERCIAL_ONLY" = true ]; then \
                   echo "YuNet's terms rule out commercial use" >&2; exit 1; fi; \
               bin/python -c "import pathlib, facepin.detection.yunet as yunet; \
               pathlib.Path('yunet.onnx').write_bytes(yunet.fetch_yunet())" ;; \
        "") ;; \
        *) echo "DETECTOR must be yunet or empty" >&2; exit 1 ;; \
    esac


FROM ${BASE} AS unprivileged
RUN useradd --uid 10001 --no-create-home --home-dir /tmp --shell /usr/sbin/nologin facepin
ENV PATH=/opt/facepin/bin:$PATH HOME=/tmp
# A number, so that Kubernetes can tell that it is not root.
USER 10001


FROM unprivileged AS trainer
COPY --from=trainer-files /opt/facepin /opt/facepin
WORKDIR /data
ENTRYPOINT ["facepin-trainer"]
CMD ["--help"]


FROM unprivileged AS service
COPY --from=service-files /opt/facepin /opt/facepin
ARG DETECTOR=
ENV FACEPIN_HOST=0.0.0.0 FACEPIN_PORT=8000 FACEPIN_DETECTOR=${DETECTOR:+/opt/facepin/yunet.onnx}
EXPOSE 8000
# The start period leaves time to compile the kernels on a CPU that none were compiled for.
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s CMD ["python", "-I", "-S", "-c", \
    "import http.client, os; \
    service = http.client.HTTPConnection('127.0.0.1', int(os.environ['FACEPIN_PORT'])); \
    service.request('GET', '/readyz'); \
    raise SystemExit(service.getresponse().status != 200)"]
ENTRYPOINT ["facepin"]
CMD ["serve"]
