import type { Family } from "../../api/address.ts";
import type { Pod } from "../../api/pod.ts";
import { codecs } from "../../api/protobuf/codec.ts";
import type { Endpoint } from "../../api/protobuf/messages.ts";
import { getStoredBytes, type Slice } from "../../api/published.ts";
import { getOrCreate } from "../../util/multi-map.ts";

const decodedEndpoints = new WeakMap<Slice, readonly Endpoint[]>();

/** The stored endpoints of `slices` that have the uid of `pod` and its address in `family`. */
export function findPublishedEndpoints(slices: Iterable<Slice>, pod: Pod, family: Family): Endpoint[] {
  return [...slices]
    .filter((slice) => slice.family === family && slice.keys.includes(pod.name))
    .flatMap((slice) =>
      getOrCreate(
        decodedEndpoints,
        slice,
        () => codecs.sliceContent.decode(getStoredBytes(slice)).endpoints,
      ).filter(({ addresses, targetRef }) => targetRef?.uid === pod.uid && addresses[0] === pod[family]),
    );
}
