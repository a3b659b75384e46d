# docker build -t draftdock .                       every feature, with CPU torch
# docker build -t draftdock:slim --target slim .    no torch: everything but estimate

# Any base with Python 3.11 and its venv module will do. The lock files are for that version.
ARG BASE_IMAGE=python:3.11-slim-bookworm


FROM ${BASE_IMAGE} AS venv
RUN python3 -m venv /opt/draftdock && /opt/draftdock/bin/pip uninstall --yes setuptools
# For a mirror. The final images only copy files from these stages, so they keep neither value.
ARG PIP_INDEX_URL
ARG PIP_CERT
ENV PATH=/opt/draftdock/bin:$PATH \
    PIP_INDEX_URL=$PIP_INDEX_URL \
    PIP_CERT=$PIP_CERT \
    PIP_ONLY_BINARY=:all: \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_NO_WARN_SCRIPT_LOCATION=0 \
    PIP_DEFAULT_TIMEOUT=120
# With `--secret id=ca_bundle,src=FILE`, pip trusts that bundle, and no layer holds it.
RUN printf '%s\n' '#!/bin/sh' \
    '[ ! -s /run/secrets/ca_bundle ] || export PIP_CERT=/run/secrets/ca_bundle' \
    'exec pip install --no-deps "$@"' > /usr/local/bin/fetch && chmod +x /usr/local/bin/fetch
WORKDIR /source


# Each of the next four stages becomes one layer, so a change to our code rebuilds only the last.
FROM venv AS slim-packages
COPY requirements/slim.txt .
RUN --mount=type=secret,id=ca_bundle fetch --root /staged --require-hashes -r slim.txt


FROM venv AS estimate-packages
COPY requirements/estimate.txt .
RUN --mount=type=secret,id=ca_bundle fetch --root /staged --require-hashes -r estimate.txt


FROM venv AS torch
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
COPY requirements/torch.txt .
RUN --mount=type=secret,id=ca_bundle fetch --root /staged --index-url "$TORCH_INDEX_URL" -r torch.txt \
    && cd /staged/opt/draftdock/lib/python3*/site-packages/torch \
    && python -I -c "import runpy, sys; build = runpy.run_path('version.py'); \
gpu = build['cuda'] or build.get('hip'); \
sys.exit(gpu and 'torch ' + build['__version__'] + ' is a GPU build; check TORCH_INDEX_URL')" \
    && rm -rf include test


FROM venv AS application
COPY requirements/build.txt .
RUN --mount=type=secret,id=ca_bundle fetch --require-hashes -r build.txt
COPY pyproject.toml README.md LICENSE ./
COPY src src
COPY converter converter
COPY validators validators
RUN hatchling build --target wheel && pip install --root /staged --no-deps dist/*.whl


FROM ${BASE_IMAGE} AS runtime
ARG VERSION
ARG REVISION
LABEL org.opencontainers.image.title="draftdock" \
      org.opencontainers.image.description="Convert, validate and ship checkpoints for speculative decoding on SambaStack" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.revision="$REVISION"
# The official base ships no bytecode, so every run would compile the standard library again.
RUN python3 -m compileall -q -x 'site-packages|/tests?/|idlelib|lib2to3|tkinter|turtle' \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=venv /opt/draftdock /opt/draftdock
COPY --from=slim-packages /staged/opt/draftdock /opt/draftdock
# torch asks for the user's name and makes a cache folder when it is imported. Under --user there
# may be no name, and under --read-only nothing is writable but /dev/shm.
ENV PATH=/opt/draftdock/bin:$PATH \
    DRAFTDOCK_CONTAINER=1 \
    LANG=C.UTF-8 \
    PYTHONUNBUFFERED=1 \
    PYTHONDONTWRITEBYTECODE=1 \
    USER=draftdock \
    TORCHINDUCTOR_CACHE_DIR=/dev/shm/torch
# There is no USER: root can write to a mount of any owner, and hands the results to that owner.
WORKDIR /work
ENTRYPOINT ["draftdock"]
CMD ["--help"]


FROM runtime AS slim
COPY --from=application /staged/opt/draftdock /opt/draftdock


FROM runtime AS full
COPY --from=torch /staged/opt/draftdock /opt/draftdock
COPY --from=estimate-packages /staged/opt/draftdock /opt/draftdock
COPY --from=application /staged/opt/draftdock /opt/draftdock
