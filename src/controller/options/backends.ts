import { type Backend, type FullBackend, parseBackend } from "../../api/backend.ts";
import type { Ref } from "../../client/cluster.ts";

/** An incremental change of a backend list. The change event of `watchEndpoints` has this shape. */
export interface BackendChanges {
  /** `added` and `changed` are equivalent: each backend is set, whether or not its id exists. */
  readonly added?: readonly Backend[] | undefined;
  readonly changed?: readonly Backend[] | undefined;
  /** Backends, or their ids. */
  readonly removed?: readonly (string | Pick<Backend, "id">)[] | undefined;
}

const SERVICE_KEY_PATTERN =
  /^([a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?)\/([a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?)$/;

/** Parses the Service key `NAMESPACE/NAME`, or throws a `TypeError`. */
export function parseServiceName(service: unknown): Ref {
  const [, namespace, name] = SERVICE_KEY_PATTERN.exec(String(service)) ?? [];
  if (namespace && name) return { namespace, name };
  throw new TypeError(`invalid Service ${JSON.stringify(service)}: expected NAMESPACE/NAME`);
}

/** Returns `backends` by id. Throws a `TypeError` for the first malformed or duplicate one. */
export function parseBackends(backends: readonly Backend[]): Map<string, FullBackend> {
  const parsed = new Map<string, FullBackend>();
  for (const [index, value] of backends.entries()) {
    const backend = parseBackend(value, index);
    if (parsed.has(backend.id))
      throw new TypeError(`invalid backend ${JSON.stringify(backend.id)}: duplicate id`);
    parsed.set(backend.id, backend);
  }
  return parsed;
}

export function parseChanges(changes: BackendChanges) {
  const { added = [], changed = [], removed = [], ...rest } = changes ?? { invalid: true };
  const hasOnlyArrays = [added, changed, removed].every(Array.isArray) && Object.keys(rest).length === 0;
  if (!hasOnlyArrays || Symbol.iterator in Object(changes))
    throw new TypeError("expected an array of backends, or arrays under added, changed and removed");
  const removedIds = removed.map((backend, index) => {
    const id = typeof backend === "string" ? backend : backend?.id;
    if (typeof id === "string") return id;
    throw new TypeError(`invalid backend at index ${index} of removed: id is missing`);
  });
  return { upserts: parseBackends([...added, ...changed]), removedIds };
}
