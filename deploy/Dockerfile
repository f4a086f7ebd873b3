# syntax=docker/dockerfile:1.10
# One image for Dataflow's workers and its Flex Template launcher. Build it from the repository's root, as
# deploy/dataflow/run.sh does. `--target spark` gives the image for Spark on Kubernetes instead.

# Google's python314-template-launcher-base, with its address and a fixed tag.
ARG LAUNCHER_IMAGE=scratch

FROM apache/beam_python3.14_sdk:2.79.0 AS beam
FROM apache/spark:4.3.0 AS spark-distribution
FROM maven:3.10-eclipse-temurin-25 AS spark-runner
COPY deploy/spark/pom.xml /opt/corpusppl/deploy/spark/
RUN mvn --quiet --batch-mode --file /opt/corpusppl/deploy/spark/pom.xml package
FROM ${LAUNCHER_IMAGE} AS launcher

FROM python:3.14.8-slim-trixie AS base
# torch.compile builds its GPU kernels with a C compiler.
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates g++ \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/corpusppl
COPY deploy/requirements.txt deploy/
RUN pip install --no-cache-dir --requirement deploy/requirements.txt

# A hub model to bake in. Such an image never asks the hub, so it keeps to that revision and needs no token.
# The patterns are those of transforms/model/files.py: of the files in subfolders, only chat templates are wanted.
ARG MODEL=""
ARG REVISION=main
ENV HF_HOME=/opt/huggingface
RUN --mount=type=secret,id=hf_token,env=HF_TOKEN if [ -n "$MODEL" ]; then \
      hf download "$MODEL" --revision "$REVISION" --exclude 'consolidated*' \
        --exclude '*/*.json' --exclude '*/*.txt' --exclude '*/*.model' --exclude '*/*.tiktoken' --exclude '*/*.py' \
        --exclude '*/*.safetensors' \
        --include '*.json' --include '*.txt' --include '*.model' --include '*.tiktoken' --include '*.py' \
        --include '*.jinja' --include '*.safetensors'; \
    fi
ENV HF_HUB_OFFLINE=${MODEL:+1}

COPY . .
RUN pip install --no-cache-dir --no-deps .
# The host mounts its driver here. The image installs none.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

FROM base AS spark
RUN apt-get update && apt-get install --yes --no-install-recommends openjdk-25-jre-headless procps tini \
    && rm -rf /var/lib/apt/lists/*
COPY --from=spark-runner /opt/corpusppl/build/spark/beam-runner.jar build/spark/
# submit.sh builds the jar again if pom.xml is newer.
RUN touch build/spark/beam-runner.jar
COPY --from=spark-distribution /opt/spark /opt/spark
COPY --from=spark-distribution /opt/entrypoint.sh /opt/
# Spark's entry point runs as this user, and fetches the job's jar into the working folder.
RUN useradd --uid 185 --create-home spark && install --directory --owner spark "$HF_HOME"
WORKDIR /home/spark
USER spark
ENV SPARK_HOME=/opt/spark PATH=/opt/spark/bin:$PATH
ENTRYPOINT ["/opt/entrypoint.sh"]

FROM base AS dataflow
COPY --from=beam /opt/apache/beam /opt/apache/beam
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/corpusppl/deploy/dataflow/launcher.py
# Dataflow starts the launcher by its own path, and workers by this one.
ENTRYPOINT ["/opt/apache/beam/boot"]
