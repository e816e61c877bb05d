# From the root of the repository: docker build -f deploy/Dockerfile -t slicekeeper .
# For a mirror or a newer patch, add --build-arg BASE=IMAGE. It needs node and npm on its PATH.
ARG BASE=node:24.16.0-bookworm-slim@sha256:2c87ef9bd3c6a3bd4b472b4bec2ce9d16354b0c574f736c476489d09f560a203

FROM --platform=$BUILDPLATFORM $BASE AS build
WORKDIR /src
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY tsconfig.json ./
COPY scripts/build.js scripts/bundle.js scripts/
COPY src src
RUN npm run build && mkdir /links && ln -s /app/dist/cli.js /links/slicekeeper

FROM $BASE
ARG BASE
ARG REVISION=""
LABEL org.opencontainers.image.title="slicekeeper" \
      org.opencontainers.image.description="Keeps EndpointSlices and Endpoints in sync with Services and Pods" \
      org.opencontainers.image.version="0.2.0" \
      org.opencontainers.image.revision="$REVISION" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.base.name="$BASE"
WORKDIR /app
COPY package.json LICENSE ./
COPY --from=build /src/dist dist
# piscina is not bundled, since it starts worker threads from its own files.
COPY --from=build /src/node_modules/piscina node_modules/piscina
COPY --from=build /links/ /usr/local/bin/
USER 65532:65532
EXPOSE 10265
ENTRYPOINT ["node", "/app/dist/cli.js"]
CMD ["run"]
