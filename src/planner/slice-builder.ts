import { type PortGroupKey, parsePortGroupKey } from "../api/port-group.ts";
import { codecs } from "../api/protobuf/codec.ts";
import { Cursor } from "../api/protobuf/cursor.ts";
import type { Endpoint } from "../api/protobuf/messages.ts";
import { isSameEndpoint } from "./equality.ts";
import type { ExistingSlice, SliceEdit } from "./slice-job.ts";

const ENDPOINTS_FIELD = 2;

type KeySet = Pick<ReadonlySet<string>, "has">;

export interface KeyedEndpoint {
  readonly key: string;
  readonly endpoint: Endpoint;
}

/** The mutable state of one slice during a round. */
export class SliceBuilder {
  readonly existing: ExistingSlice | undefined;
  readonly family: string;
  group: PortGroupKey;
  draining: boolean;
  /** The addresses that are removed only because another slice routes them. */
  readonly relocatedAddresses: string[] = [];
  /** The entries whose keys this round plans. */
  entries: KeyedEndpoint[] = [];
  /** All entries in order. Runs of entries outside the round, which are most of a slice, stay encoded. */
  #parts: (KeyedEndpoint | Uint8Array)[] = [];
  #encodedCount = 0;
  readonly #changedKeys: string[] = [];
  #addedCount = 0;
  #updatedCount = 0;
  #removedCount = 0;

  /** Decodes only the entries of `existing` whose keys are in `scope`. */
  constructor(family: string, group: PortGroupKey, existing?: ExistingSlice, scope?: KeySet) {
    this.existing = existing;
    this.family = family;
    this.group = group;
    this.draining = existing?.draining ?? false;
    if (!existing) return;
    const { bytes, keys } = existing;
    const cursor = new Cursor(bytes);
    let start = 0;
    let end = 0;
    for (const key of keys) {
      cursor.seek(ENDPOINTS_FIELD);
      if (scope?.has(key)) {
        const entry = { key, endpoint: codecs.endpoint.decode(cursor.readBytes()) };
        if (end > 0) this.#parts.push(bytes.subarray(start, end));
        this.#parts.push(entry);
        this.entries.push(entry);
        end = 0;
      } else {
        if (end === 0) start = cursor.tagOffset;
        end = cursor.end;
        this.#encodedCount++;
      }
    }
    if (end > 0) this.#parts.push(bytes.subarray(start, end));
  }

  get size(): number {
    return this.#encodedCount + this.entries.length;
  }

  get frozen(): boolean {
    return this.existing?.frozen === true;
  }

  /** True if consumers certainly see the existing endpoints under the ports of `group`. */
  get isPublished(): boolean {
    return this.existing?.group === this.group && !this.existing.indeterminate;
  }

  /**
   * Returns true if consumers see `key` under the ports of `group`, whatever the result of an indeterminate
   * write.
   */
  isKeyPublished(key: string): boolean {
    if (this.existing?.group !== this.group) return false;
    return !this.existing.indeterminate?.added.includes(key) && !this.existing.rejectedKeys.includes(key);
  }

  get needsWrite(): boolean {
    return !this.isPublished || this.#changedKeys.length > 0 || this.existing?.outdated === true;
  }

  add(entry: KeyedEndpoint): void {
    this.entries.push(entry);
    this.#parts.push(entry);
    this.#addedCount++;
    this.#changedKeys.push(entry.key);
  }

  /** Replaces each of `entries` with the result of `transform`, or removes it if that is undefined. */
  mapEntries(transform: (entry: KeyedEndpoint) => KeyedEndpoint | undefined): void {
    const parts = this.#parts;
    this.#parts = [];
    this.entries = [];
    for (const entry of parts) {
      if (entry instanceof Uint8Array) {
        this.#parts.push(entry);
        continue;
      }
      const next = transform(entry);
      if (next) {
        this.#parts.push(next);
        this.entries.push(next);
      }
      if (next && isSameEndpoint(next.endpoint, entry.endpoint)) continue;
      if (next) this.#updatedCount++;
      else this.#removedCount++;
      this.#changedKeys.push(entry.key);
    }
  }

  toEdit(verb: "write" | "delete"): SliceEdit {
    return {
      name: this.existing?.name ?? null,
      family: this.family,
      content: verb === "write" ? this.#encode() : null,
      keys: this.#changedKeys,
      relocatedAddresses: this.relocatedAddresses,
      added: this.#addedCount,
      updated: this.#updatedCount,
      removed: this.#removedCount,
    };
  }

  #encode(): Uint8Array {
    const { addressType, ports } = parsePortGroupKey(this.group);
    const chunks: Uint8Array[] = [];
    let endpoints: Endpoint[] = [];
    for (const part of this.#parts) {
      if (!(part instanceof Uint8Array)) endpoints.push(part.endpoint);
      else {
        if (endpoints.length > 0) chunks.push(codecs.sliceContent.encode({ endpoints }));
        chunks.push(part);
        endpoints = [];
      }
    }
    chunks.push(codecs.sliceContent.encode({ endpoints, ports, addressType }));
    return Buffer.concat(chunks);
  }
}
