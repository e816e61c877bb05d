import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { endpoints } from "../../../src/testing/builders.ts";
import type { Admission } from "../../../src/testing/server/registry.ts";
import type { ControlPlane } from "../env/control-plane.ts";
import { LABELS } from "../oracle/facts.ts";
import { waitUntil } from "../wait.ts";

/**
 * Only objects with these labels are sent to the webhook. Slices and Endpoints inherit them from their
 * Service.
 */
export const WEBHOOK_LABELS = { covered: "yes" };

interface WebhookOptions {
  readonly timeoutSeconds?: number;
  /** If set, the webhook allows each request with these warnings instead of hanging. */
  readonly warnings?: string[];
}

const RULES = [
  { apiGroups: ["*"], apiVersions: ["v1"], operations: ["*"], resources: ["endpoints", "endpointslices"] },
];
const API_VERSION = "admissionregistration.k8s.io/v1";
const buildNamespaceSelector = (name: string) => ({ matchLabels: { "kubernetes.io/metadata.name": name } });

/**
 * Admission rejects the object of this name, which shows that the API server has loaded the configuration.
 */
const PROBE_NAME = "admission-probe";
async function waitUntilEnforced({ admin }: ControlPlane, namespace: string) {
  const probe = endpoints(PROBE_NAME, { namespace, labels: WEBHOOK_LABELS, ready: ["192.0.2.200"] });
  await waitUntil(() => admin.create(probe, "?dryRun=All").then(() => false, Boolean));
}

/**
 * Serves a webhook for the slices and Endpoints of `namespace`. A request hangs if `respond` returns
 * undefined.
 */
async function serveWebhook(
  controlPlane: ControlPlane,
  namespace: string,
  kind: string,
  settings: object,
  respond: (request) => object | undefined,
) {
  const tls = { cert: readFileSync(controlPlane.serving.cert), key: readFileSync(controlPlane.serving.key) };
  // No idle timeout: a call on a connection that is being closed would fail, and `Ignore` would admit its
  // write.
  const server = createServer({ ...tls, keepAliveTimeout: 0 }, async (incoming, response) => {
    const { request, ...review } = JSON.parse(await text(incoming).catch(() => '{"request":{}}'));
    const result = request.name === PROBE_NAME ? { allowed: false } : respond(request);
    if (!result) return;
    response
      .setHeader("content-type", "application/json")
      .end(JSON.stringify({ ...review, response: { uid: request.uid, ...result } }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  const url = `https://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const webhook = {
    name: "test.example.com",
    clientConfig: { url, caBundle: readFileSync(controlPlane.authority.cert, "base64") },
    rules: RULES,
    namespaceSelector: buildNamespaceSelector(namespace),
    failurePolicy: "Ignore",
    sideEffects: "None",
    admissionReviewVersions: ["v1"],
    ...settings,
  };
  await controlPlane.admin.create({
    apiVersion: API_VERSION,
    kind,
    metadata: { name: namespace },
    ...{ webhooks: [webhook] },
  });
  await waitUntilEnforced(controlPlane, namespace);
  return () => void server.close().closeAllConnections();
}

/**
 * Starts a validating webhook with `failurePolicy: Ignore`. It never responds unless `options.warnings` is
 * set.
 */
export async function startWebhook(
  controlPlane: ControlPlane,
  namespace: string,
  options: WebhookOptions = {},
) {
  const { timeoutSeconds, warnings } = options;
  const settings = { objectSelector: { matchLabels: WEBHOOK_LABELS }, timeoutSeconds };
  let callCount = 0;
  const stop = await serveWebhook(controlPlane, namespace, "ValidatingWebhookConfiguration", settings, () => {
    callCount++;
    return warnings && { allowed: true, warnings };
  });
  return { getCallCount: () => callCount, stop };
}

/**
 * Starts a mutating webhook that applies `admission` to slicekeeper's writes. Resolves to a function that
 * stops it.
 */
export function startMutatingWebhook(controlPlane: ControlPlane, namespace: string, admission: Admission) {
  return serveWebhook(
    controlPlane,
    namespace,
    "MutatingWebhookConfiguration",
    {},
    ({ operation, object, oldObject, dryRun }) => {
      const review = { verb: operation?.toLowerCase(), object: object ?? oldObject, isDryRun: dryRun };
      const isMirrored =
        review.object?.kind === "Endpoints" && !review.object.metadata.labels?.[LABELS.endpointsManager];
      try {
        if (review.object && !isMirrored) admission(review);
      } catch ({ code }) {
        return { allowed: false, status: { code, message: "not allowed here" } };
      }
      if (!object) return { allowed: true };
      const fields =
        object.kind === "Endpoints" ? ["metadata", "subsets"] : ["metadata", "ports", "endpoints"];
      const patch = fields.map((field) => ({ op: "add", path: `/${field}`, value: object[field] ?? [] }));
      return {
        allowed: true,
        patchType: "JSONPatch",
        patch: Buffer.from(JSON.stringify(patch)).toString("base64"),
      };
    },
  );
}

/**
 * Creates a ValidatingAdmissionPolicy that rejects writes for which `expression` is false. Resolves to a
 * function that deletes its binding.
 */
export async function applyPolicy(controlPlane: ControlPlane, namespace: string, expression: string) {
  const { admin } = controlPlane;
  const commonFields = { apiVersion: API_VERSION, metadata: { name: namespace } };
  const resourceRules = [{ ...RULES[0], operations: ["CREATE", "UPDATE"] }];
  const policy = {
    matchConstraints: { resourceRules, namespaceSelector: buildNamespaceSelector(namespace) },
    validations: [expression, `object.metadata.name != "${PROBE_NAME}"`].map((rule) => ({
      expression: rule,
      message: "not allowed here",
    })),
  };
  const binding = { policyName: namespace, validationActions: ["Deny"] };
  await admin.create({ ...commonFields, kind: "ValidatingAdmissionPolicy", ...{ spec: policy } });
  await admin.create({ ...commonFields, kind: "ValidatingAdmissionPolicyBinding", ...{ spec: binding } });
  await waitUntilEnforced(controlPlane, namespace);
  return () => admin.send("DELETE", `/apis/${API_VERSION}/validatingadmissionpolicybindings/${namespace}`);
}
