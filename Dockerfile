# One target for each app, such as: docker build --target landmark-predictor --tag landmark-predictor .
ARG BASE=python:3.12-slim
FROM ${BASE} AS base

# Singularity mounts the user's home, whose Python packages must not shadow ours.
ENV PYTHONNOUSERSITE=1 PYTHONUNBUFFERED=1
COPY pyproject.toml README.md LICENSE /source/
COPY common /source/common
RUN python -m pip install --no-cache-dir /source && rm -rf /source

# Kernels are compiled here, once, for a named processor: Numba would compile them again on any other host.
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=${CPU} NUMBA_CPU_FEATURES=""
RUN NUMBA_CACHE_DIR=/opt/kernels cytomorph demo --quiet --out /tmp/demo \
    && NUMBA_CACHE_DIR=/opt/kernels python -m cytomorph.launch.kernels nudging \
    && rm -rf /tmp/demo && chmod -R a+rX /opt/kernels
ENV CYTOMORPH_KERNELS=/opt/kernels MPLCONFIGDIR=/tmp
USER 65534

FROM base AS worker
ENTRYPOINT ["cytomorph", "cytomine", "watch"]

FROM base AS landmark-model-builder
COPY apps/landmark-model-builder/run.py /app/run.py
ENTRYPOINT ["python", "/app/run.py"]

FROM base AS landmark-predictor
COPY apps/landmark-predictor/run.py /app/run.py
ENTRYPOINT ["python", "/app/run.py"]

FROM base AS knee-segmenter
COPY apps/knee-segmenter/run.py /app/run.py
ENTRYPOINT ["python", "/app/run.py"]

FROM base AS landmark-task
# `cytomorph cytomine bundle --model FILE` prepares a context with the model. The engine's volumes belong to root.
USER 0
COPY landmarks.model /app/landmarks.model
ENTRYPOINT ["python", "-m", "cytomorph.launch.engine"]
