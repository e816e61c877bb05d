import { getOwnValue, patchMap } from "../api/labels.ts";
import { FENCE_ANNOTATION } from "../api/well-known.ts";
import {
  type AddressEntries,
  type AddressEntry,
  type DecodedObject,
  decodeObject,
  encodeObject,
  getReadinessLevel,
  isSameEntry,
  isSamePorts,
  type ObjectHeader,
  type PublishedKind,
} from "./decoded-object.ts";
import { isMetadataOutdated } from "./metadata.ts";

/** The parts of a write that admission is known to reject. */
export interface RejectedChanges {
  /** Ordered by last attempt, oldest first. */
  readonly entries: AddressEntries;
  /** The ports and metadata, if admission rejects them. */
  readonly header: ObjectHeader | undefined;
  /** False while further changes are omitted because they have not been attempted yet. */
  readonly isComplete: boolean;
}

export type EntryPair = readonly [id: string, entry: AddressEntry];

/** A write as a set of changes to the stored object, so that a subset of the changes can be sent. */
export class PartialWrite {
  readonly desired: DecodedObject;
  /** The stored header, if it differs from the desired one. */
  readonly storedHeader: ObjectHeader | undefined;
  /** The stored entries that may remain unchanged, because none is more ready than desired. */
  readonly retainableEntries: AddressEntries;
  /** True if the write removes a routed entry or lowers its readiness. */
  readonly hasWithdrawal: boolean;
  readonly #kind: PublishedKind;
  readonly #stored: AddressEntries;

  constructor(kind: PublishedKind, object: Uint8Array, storedObject: Uint8Array | undefined) {
    const desired = decodeObject(kind, object);
    const stored = storedObject && decodeObject(kind, storedObject);
    this.#kind = kind;
    this.#stored = stored?.entries ?? new Map();
    this.desired = desired;
    const storedEntries = [...this.#stored];
    const isRetainable = (pair: EntryPair) => desired.entries.has(pair[0]) && !this.#isWithdrawn(pair);
    this.hasWithdrawal = storedEntries.some(this.#isWithdrawn);
    this.retainableEntries = new Map(storedEntries.filter(isRetainable));
    if (!stored || isSameHeader(stored, desired)) return;
    // Keeps the desired fence annotation, because a retry must differ from the stored object.
    const annotations = patchMap(stored.metadata.annotations, {
      [FENCE_ANNOTATION]: getOwnValue(desired.metadata.annotations, FENCE_ANNOTATION),
    });
    this.storedHeader = { ...stored, metadata: { ...stored.metadata, annotations } };
  }

  /**
   * Returns the desired entries that differ from the stored ones. Omits new addresses unless `header` has the
   * desired ports.
   */
  getChanges(header: ObjectHeader = this.desired): EntryPair[] {
    const hasDesiredPorts = isSamePorts(header.ports, this.desired.ports);
    const changes = [...this.desired.entries].filter(this.#isChange);
    return hasDesiredPorts ? changes : changes.filter(([id]) => this.#stored.has(id));
  }

  /** The changes that lower the readiness of an entry without removing it. */
  get withdrawals(): EntryPair[] {
    return this.getChanges().filter(([id]) => this.#stored.has(id) && !this.retainableEntries.has(id));
  }

  /** Returns true if the write withdraws an entry whose address is not in `relocatedAddresses`. */
  hasWithdrawalExcept(relocatedAddresses: readonly string[]): boolean {
    const withdrawn = [...this.#stored].filter(this.#isWithdrawn);
    return withdrawn.some(([, entry]) => !relocatedAddresses.includes(entry[0]?.endpoint.addresses[0] ?? ""));
  }

  /** Returns the parts of the `previous` rejection that this write repeats. */
  getRepeatedRejections(previous: RejectedChanges | undefined): RejectedChanges {
    const isDesired = ([id, entry]: EntryPair) => isSameEntry(entry, this.desired.entries.get(id));
    const entries = [...(previous?.entries ?? [])].filter(isDesired).filter(this.#isChange);
    const isRepeated = this.storedHeader && previous?.header && isSameHeader(previous.header, this.desired);
    return { entries: new Map(entries), header: isRepeated ? previous.header : undefined, isComplete: true };
  }

  /**
   * Encodes the object with `header` and only the `selected` entries. Of two with the same id, the later is
   * used.
   */
  encode(header: ObjectHeader, selected: Iterable<EntryPair>): Uint8Array {
    const byId = new Map(selected);
    const orderedIds = [...this.desired.entries.keys()].filter((id) => byId.has(id));
    const entries = new Map(orderedIds.map((id) => [id, byId.get(id) as AddressEntry]));
    return encodeObject(this.#kind, { ...header, entries });
  }

  readonly #isChange = ([id, entry]: EntryPair) => !isSameEntry(entry, this.retainableEntries.get(id));

  readonly #isWithdrawn = ([id, stored]: EntryPair): boolean =>
    getReadinessLevel(stored) > getReadinessLevel(this.desired.entries.get(id));
}

function isSameHeader(a: ObjectHeader, b: ObjectHeader): boolean {
  const { labels, annotations, ownerReferences } = b.metadata;
  const desired = { labels, annotate: () => annotations, owner: ownerReferences[0] };
  return isSamePorts(a.ports, b.ports) && !isMetadataOutdated(a.metadata, desired);
}
