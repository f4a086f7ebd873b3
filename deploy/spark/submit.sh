#!/usr/bin/env bash
# Usage: submit.sh PROPERTIES_FILE INPUT... --model NAME --output RUN --spark_master_url URL [other flags of score]
#    or: submit.sh select PROPERTIES_FILE RUN --output FOLDER --spark_master_url URL [other flags of select]
# Needs corpusppl, Spark 4's spark-submit and, the first time, Maven. See docs/deployment.md.
set -euo pipefail

job=score
if [[ ${1:-} == select ]]; then
  job=select
  shift
fi
if [[ ! -f ${1:-} ]]; then
  echo "usage: $0 [select] PROPERTIES_FILE [arguments of corpusppl score, or of select]" >&2
  exit 2
fi
CORPUSPPL_SPARK_PROPERTIES=$(realpath "$1")
export CORPUSPPL_SPARK_PROPERTIES
shift

here=$(realpath "$(dirname "$0")")
jar=$(realpath -m "$here/../../build/spark/beam-runner.jar")
if [[ ! $jar -nt $here/pom.xml ]]; then
  echo "Building the jar of Beam's Spark runner" >&2
  MAVEN_OPTS="${MAVEN_OPTS:-} -Djansi.noreset=true" mvn --quiet --batch-mode --file "$here/pom.xml" package >&2
fi

exec corpusppl "$job" "$@" --runner=SparkRunner --spark_job_server_jar="$jar"
