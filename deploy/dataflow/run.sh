#!/usr/bin/env bash
# Usage: run.sh build                               the image and the Flex Template
#        run.sh launch INPUT MODEL RUN [FLAG]...    one job from that template
# Settings come from the environment. See docs/deployment.md.
set -euo pipefail
cd "$(dirname "$0")/../.."

: "${PROJECT:?}" "${REGION:?}" "${IMAGE:?the full name and tag to push to}" "${STAGING_BUCKET:?a name, without gs://}"
template=gs://$STAGING_BUCKET/templates/corpusppl.json

build() {
  local secret=()
  [[ -z ${HF_TOKEN:-} ]] || secret=(--secret "id=hf_token,env=HF_TOKEN")
  docker build --platform linux/amd64 --file deploy/Dockerfile --target dataflow --tag "$IMAGE" ${secret[@]+"${secret[@]}"} \
    --build-arg "LAUNCHER_IMAGE=${LAUNCHER_IMAGE:?the python314-template-launcher-base image, with its address and tag}" \
    --build-arg "MODEL=${BAKE_MODEL:-}" --build-arg "REVISION=${BAKE_REVISION:-main}" .
  docker push "$IMAGE"
  gcloud dataflow flex-template build "$template" --project "$PROJECT" \
    --image "$IMAGE" --sdk-language PYTHON --metadata-file deploy/dataflow/metadata.json
}

launch() {
  local flags parameters
  flags=$(python3 -c 'import shlex, sys; print(shlex.join(sys.argv[1:]))' "${@:4}")
  # gcloud would split the list at commas. ^~~^ makes it split at ~~ instead.
  parameters="^~~^input=$1~~model=$2~~output=$3~~sdk_container_image=$IMAGE${flags:+~~flags=$flags}"
  gcloud dataflow flex-template run "corpusppl-$(date -u +%Y%m%d-%H%M%S)" --project "$PROJECT" --region "$REGION" \
    --template-file-gcs-location "$template" --service-account-email "${SERVICE_ACCOUNT:?}" \
    --temp-location "gs://$STAGING_BUCKET/temp" --staging-location "gs://$STAGING_BUCKET/staging" \
    --launcher-machine-type e2-standard-8 --launcher-vm-timeout-secs 1800 --parameters "$parameters"
}

if [[ ${1:-} == build && $# -eq 1 ]]; then
  build
elif [[ ${1:-} == launch && $# -ge 4 ]]; then
  launch "${@:2}"
else
  echo "usage: $0 build | launch INPUT MODEL RUN [FLAG]..." >&2
  exit 2
fi
