import { getAddressKey } from "../../api/address.ts";
import { getPortKey } from "../../api/port-group.ts";
import type { Endpoint } from "../../api/protobuf/messages.ts";
import { getCondition, isSameEndpoint } from "../../planner/equality.ts";
import { getOrCreate } from "../../util/multi-map.ts";
import {
  describeHints,
  describePorts,
  type EndpointEntry,
  getEntryAddress,
  getEntryPodName,
} from "../endpoint-entry.ts";

export type Problem = "missing" | "stale" | "duplicate" | "orphaned";

export interface Difference {
  readonly problem: Problem;
  /** The affected slice or Endpoints. Empty if the difference is not specific to one object. */
  readonly object: string;
  readonly family: string;
  /** `address` and `pod` are empty if the difference is not specific to one endpoint. */
  readonly address: string;
  readonly pod: string;
  readonly detail: string;
}

export interface CompareOptions {
  /** Returns the key that pairs desired and published entries. */
  readonly getKey: (entry: EndpointEntry) => string;
  readonly describeOrphan: (entry: EndpointEntry) => string;
  /** Returns the desired endpoint, with the fields that are arbitrary or unknown copied from `published`. */
  readonly adoptFields?: (desired: EndpointEntry, published: Endpoint) => Endpoint;
  /** The desired entries after truncation to a limit. Any other subset of the same size is also valid. */
  readonly truncatedEntries?: readonly EndpointEntry[];
}

export const getPodKey = (entry: EndpointEntry): string =>
  `${entry.family} ${getEntryPodName(entry) || getEntryAddress(entry)}`;
export const getEntryKey = (entry: EndpointEntry): string =>
  getAddressKey(getEntryAddress(entry), entry.endpoint.targetRef?.uid);

export function createDifference(entry: EndpointEntry, problem: Problem, detail: string): Difference {
  const { object, family } = entry;
  return { problem, object, family, address: getEntryAddress(entry), pod: getEntryPodName(entry), detail };
}

/** Compares endpoint by endpoint, ignoring order and the distribution over slices. */
export function compareEntries(
  desired: readonly EndpointEntry[],
  published: readonly EndpointEntry[],
  options: CompareOptions,
): Difference[] {
  const pairs = new Map<string, Record<"desired" | "published", EndpointEntry[]>>();
  const getPair = (entry: EndpointEntry) =>
    getOrCreate(pairs, options.getKey(entry), () => ({ desired: [], published: [] }));
  for (const entry of desired) getPair(entry).desired.push(entry);
  for (const entry of published) getPair(entry).published.push(entry);

  const differences = [...pairs.values()].flatMap(({ desired, published }) => {
    const [first] = desired;
    if (!first)
      return published.map((entry) => createDifference(entry, "orphaned", options.describeOrphan(entry)));
    if (published.length > 0)
      return [...findDuplicates(published), ...findStale(desired, published, options)];
    const state = getCondition(first.endpoint, "ready") ? "ready" : "not ready";
    return options.truncatedEntries
      ? []
      : [createDifference(first, "missing", `should be listed as ${state}`)];
  });
  return options.truncatedEntries
    ? [...differences, ...findExcessTruncation(options.truncatedEntries, published)]
    : differences;
}

function getPortKeys({ ports }: EndpointEntry): string[] {
  return ports.length > 0 ? ports.map(getPortKey) : [""];
}

/** Two copies are duplicates only if they share a port. */
function findDuplicates(copies: readonly EndpointEntry[]): Difference[] {
  if (copies.length === 1) return [];
  const firstCopyByPort = new Map<string, EndpointEntry>();
  return copies.flatMap((copy) => {
    const original = getPortKeys(copy)
      .map((port) => getOrCreate(firstCopyByPort, port, () => copy))
      .find((firstCopy) => firstCopy !== copy);
    return original ? [createDifference(copy, "duplicate", `also listed in ${original.object}`)] : [];
  });
}

function findStale(
  desired: readonly EndpointEntry[],
  copies: readonly EndpointEntry[],
  options: CompareOptions,
): Difference[] {
  const byPort = new Map(desired.flatMap((entry) => getPortKeys(entry).map((port) => [port, entry])));
  const published = new Set(copies.flatMap(getPortKeys));
  const lacksPorts = !options.truncatedEntries && [...byPort.keys()].some((port) => !published.has(port));
  return copies.flatMap((copy) => {
    const matches = getPortKeys(copy).map((port) => byPort.get(port));
    const details = [...new Set(matches)].flatMap((match = desired[0] as EndpointEntry) => {
      const endpoint = options.adoptFields?.(match, copy.endpoint) ?? match.endpoint;
      return isSameEndpoint(endpoint, copy.endpoint) ? [] : describeChange(copy.endpoint, endpoint);
    });
    if (lacksPorts || matches.includes(undefined)) {
      const [actualPorts, desiredPorts] = [copies, desired].map((entries) =>
        describePorts(entries.flatMap(({ ports }) => ports)),
      );
      details.push(formatMismatch("ports", actualPorts?.join(), desiredPorts?.join()));
    }
    return details.length > 0 ? [createDifference(copy, "stale", [...new Set(details)].join("; "))] : [];
  });
}

/** Used only to describe a difference that the planner's equality check has found. */
const FIELDS: Readonly<Record<string, (endpoint: Endpoint) => string | boolean | undefined>> = {
  address: ({ addresses }) => addresses.join(),
  ready: (endpoint) => getCondition(endpoint, "ready"),
  serving: (endpoint) => getCondition(endpoint, "serving"),
  terminating: (endpoint) => getCondition(endpoint, "terminating"),
  hostname: ({ hostname }) => hostname || "",
  node: ({ nodeName }) => nodeName || "",
  zone: ({ zone }) => zone || "",
  hints: (endpoint) => describeHints(endpoint).join(),
  uid: ({ targetRef }) => targetRef?.uid || "",
};

function describeChange(published: Endpoint, desired: Endpoint): string[] {
  const changes = Object.entries(FIELDS)
    .filter(([, getField]) => getField(published) !== getField(desired))
    .map(([field, getField]) => formatMismatch(field, getField(published), getField(desired)));
  return changes.length > 0 ? changes : ["its targetRef or the kind of its hints is wrong"];
}

function formatMismatch(field: string, ...values: (string | boolean | undefined)[]): string {
  const [actual, desired] = values.map((value) => String(value ?? "") || "unset");
  return `${field}: ${actual}, should be ${desired}`;
}

/** Truncation prefers ready addresses, so both the ready count and the total count must be reached. */
function findExcessTruncation(
  truncatedEntries: readonly EndpointEntry[],
  published: readonly EndpointEntry[],
): Difference[] {
  const filterReady = (entries: readonly EndpointEntry[]) =>
    entries.filter(({ endpoint }) => getCondition(endpoint, "ready"));
  const counts = [
    {
      noun: "ready addresses",
      actual: filterReady(published).length,
      desired: filterReady(truncatedEntries).length,
    },
    { noun: "addresses", actual: published.length, desired: truncatedEntries.length },
  ];
  const deficit = counts.find(({ actual, desired }) => actual < desired);
  if (!deficit) return [];
  const detail = `truncated to ${deficit.actual} ${deficit.noun}, where ${deficit.desired} fit`;
  return [
    {
      problem: "missing",
      object: truncatedEntries[0]?.object ?? "",
      family: "",
      address: "",
      pod: "",
      detail,
    },
  ];
}
