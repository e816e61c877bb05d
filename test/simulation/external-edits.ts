import type { Scope } from "../../src/client/cluster.ts";
import { endpoints, type MemoryCluster, type Plain } from "../../src/testing/index.ts";
import { getObjectRef } from "../../src/testing/server/registry.ts";
import { LABELS } from "../support/oracle/facts.ts";
import type { Random } from "../support/random.ts";
import { tryChange } from "./workload.ts";

type Slice = Plain<"EndpointSlice">;

const OTHER_MANAGER = "mesh.example.com";
export const FOREIGN_ANNOTATION = "example.com/note";

/**
 * Returns the edits that other tools and users make to published objects. `getScope` restricts the targets.
 */
export function createExternalEdits(cluster: MemoryCluster, random: Random, getScope: () => Scope) {
  const { pick, nextBoolean } = random;

  function withSlice(action: (slice: Slice) => void): void {
    const slice = pick(cluster.objects("EndpointSlice", getScope()));
    if (slice) action(slice);
  }

  const edit = (change: (slice: Slice) => unknown, generation?: number): void =>
    withSlice((slice) => cluster.edit("EndpointSlice", getObjectRef(slice), change, { generation }));
  const relabel = (labels: Record<string, string>): void =>
    edit(({ metadata }) => Object.assign(metadata, { labels: { ...metadata.labels, ...labels } }));

  return {
    deleteSlice: () => withSlice((slice) => cluster.remove("EndpointSlice", getObjectRef(slice))),
    dropEndpoint: () => edit(({ endpoints }) => endpoints?.pop()),
    repeatEndpoint: () => edit(({ endpoints }) => endpoints?.push(...endpoints.slice(0, 1))),
    addEndpoint: () =>
      edit((slice) => {
        const addresses = [slice.addressType === "IPv4" ? "198.51.100.1" : "2001:db8::bad"];
        slice.endpoints = [...(slice.endpoints ?? []), { addresses }];
      }),
    flipReadiness: () =>
      edit(
        ({ endpoints: [first] = [] }) =>
          first && Object.assign(first, { conditions: { ready: !first.conditions?.ready } }),
      ),
    changeSlicePorts: () => edit((slice) => Object.assign(slice, { ports: [{ name: "wrong", port: 1 }] })),
    annotateSlice: () =>
      edit(({ metadata }) =>
        Object.assign(metadata, { annotations: { ...metadata.annotations, [FOREIGN_ANNOTATION]: "keep" } }),
      ),
    labelSlice: () => relabel({ stray: "label" }),
    changeSliceManager: () =>
      relabel({
        [LABELS.sliceManager]: OTHER_MANAGER,
        ...(nextBoolean(0.5) && { [LABELS.service]: "theirs" }),
      }),
    removeSliceOwner: () => edit(({ metadata }) => Object.assign(metadata, { ownerReferences: [] })),
    lowerGeneration: () => edit(({ endpoints }) => nextBoolean(0.5) && endpoints?.pop(), 1),

    addSliceFinalizer: () =>
      withSlice((slice) => {
        const ref = getObjectRef(slice);
        const setFinalizers = (finalizers: string[]) =>
          tryChange(() =>
            cluster.edit("EndpointSlice", ref, ({ metadata }) => Object.assign(metadata, { finalizers })),
          );
        setFinalizers(["example.com/hold"]);
        if (nextBoolean(0.7)) cluster.remove("EndpointSlice", ref);
        if (nextBoolean(0.5)) cluster.clock.after(random.nextDurationMs(10, 30_000), () => setFinalizers([]));
      }),

    publishForeignSlice: () =>
      withSlice(({ metadata: { namespace, labels }, ...content }) => {
        const metadata = {
          namespace,
          name: `mesh-${content.addressType.toLowerCase()}`,
          labels: { ...labels, [LABELS.sliceManager]: OTHER_MANAGER },
        };
        tryChange(() => cluster.apply({ ...content, metadata }));
      }),

    editEndpoints() {
      const object = pick(cluster.objects("Endpoints", getScope()));
      if (!object) return;
      if (nextBoolean(0.4)) cluster.remove("Endpoints", getObjectRef(object));
      else cluster.apply({ ...object, subsets: endpoints("", { ready: ["198.51.100.2"] }).subsets });
    },
  };
}
