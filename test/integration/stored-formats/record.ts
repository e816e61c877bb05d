// Writes format-N.jsonl from a real API server: node scripts/run.js test/integration/stored-formats/record.ts N OLD/dist/cli.js
import { startControlPlane } from "../../support/env/control-plane.ts";
import { FORMATS, LEASE } from "./cluster.ts";
import { toFixture, writeFixtures } from "./fixtures.ts";
import { publishInputs } from "./publish.ts";

const [, , format, script] = process.argv;
if (!FORMATS[format] || !script)
  throw new Error("Expected arguments: a format number, and the dist/cli.js that stores it.");

const controlPlane = await startControlPlane();
const { leader, proxy } = await publishInputs(controlPlane, script, format);
const heldLease = await controlPlane.admin.get("Lease", LEASE);
await leader.stop();
const releasedLease = await controlPlane.admin.get("Lease", LEASE);

const listObjects = async (...kinds: string[]) =>
  (await Promise.all(kinds.map((kind) => controlPlane.admin.list(kind, { namespace: "default" })))).flat();
const referencedObjects = await listObjects("Pod", "Service", "Endpoints");
const getUid = (kind, name) =>
  referencedObjects.find((object) => object.kind === kind && object.metadata.name === name)?.metadata.uid;
// An update of a slice clears its managedFields.
const published = (await listObjects("Endpoints", "EndpointSlice")).filter(
  ({ metadata }) => metadata.managedFields?.some(({ manager }) => manager === "slicekeeper") ?? true,
);
writeFixtures(
  format,
  [heldLease, releasedLease, ...published].map((object) => toFixture(object, getUid)),
);
await proxy.stop();
await controlPlane.stop();
