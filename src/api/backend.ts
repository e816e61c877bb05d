import { canonicalizeIp, isPublishable } from "./address.ts";

/** A target of a Service's traffic, such as a virtual machine, a pod in another cluster or a database. */
export interface Backend {
  /** Unique within the Service, and stable for the lifetime of the backend. */
  readonly id: string;
  /** An IPv4 or IPv6 address. */
  readonly address: string;
  /** Port numbers, keyed by Service port name. The key of an unnamed port is `""`. */
  readonly ports: Readonly<Record<string, number>>;
  /** Whether the backend receives new traffic. Defaults to true unless `terminating` is set. */
  readonly ready?: boolean | undefined;
  /** Whether the backend can serve traffic, even while terminating. Defaults to `ready`. */
  readonly serving?: boolean | undefined;
  /** @default false */
  readonly terminating?: boolean | undefined;
  readonly zone?: string | undefined;
  readonly nodeName?: string | undefined;
  /** The backend's DNS label under a headless Service. */
  readonly hostname?: string | undefined;
}

/** A `Backend` with defaults applied and a canonical `address`. */
export interface FullBackend extends Backend {
  readonly ready: boolean;
  readonly serving: boolean;
  readonly terminating: boolean;
}

/** The `kind` of the targetRef that holds a backend's id. */
export const BACKEND_KIND = "Backend";

type FieldRule = readonly [isValid: (value: unknown) => boolean, expected: string];

const createPatternRule = (pattern: RegExp, expected: string): FieldRule => [
  (value) => typeof value === "string" && pattern.test(value),
  expected,
];
const makeOptional = ([isValid, expected]: FieldRule): FieldRule => [
  (value) => value === undefined || isValid(value),
  expected,
];
const OPTIONAL_BOOLEAN = makeOptional([(value) => typeof value === "boolean", "true or false"]);
const isPort = (value: unknown): boolean =>
  Number.isInteger(value) && Number(value) > 0 && Number(value) < 65536;

/**
 * Mirrors the API server's EndpointSlice validation, so that the caller gets the error instead of a later
 * write.
 */
const FIELD_RULES: Readonly<Record<keyof Backend, FieldRule>> = {
  id: createPatternRule(/^[ -~]{1,512}$/, "1 to 512 printable ASCII characters"),
  address: [
    (value) => typeof value === "string" && isPublishable(canonicalizeIp(value)),
    "an IP address that is not loopback, link-local or unspecified",
  ],
  ports: [
    (value) =>
      Object.prototype.toString.call(value) === "[object Object]" &&
      Object.values(value as object).every(isPort),
    "names with numbers from 1 to 65535, as in { http: 8080 }",
  ],
  ready: OPTIONAL_BOOLEAN,
  serving: OPTIONAL_BOOLEAN,
  terminating: OPTIONAL_BOOLEAN,
  zone: makeOptional(createPatternRule(/^[a-z0-9]([\w.-]{0,61}[a-z0-9])?$/i, "a label value")),
  nodeName: makeOptional(
    createPatternRule(
      /^(?=.{1,253}$)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$/,
      "the name of a Node",
    ),
  ),
  hostname: makeOptional(createPatternRule(/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/, "a DNS label")),
};
const FIELDS = Object.keys(FIELD_RULES) as (keyof Backend)[];

/**
 * Validates and copies `value`, and applies defaults. Throws a `TypeError` that names the backend and the
 * field.
 */
export function parseBackend(value: Backend, index: number): FullBackend {
  const fail = (cause: string): never => {
    const name = typeof value?.id === "string" ? JSON.stringify(value.id.slice(0, 100)) : `at index ${index}`;
    throw new TypeError(`invalid backend ${name}: ${cause}`);
  };
  if (typeof value !== "object" || value === null) fail("expected an object");
  for (const field of FIELDS)
    if (!FIELD_RULES[field][0](value[field])) fail(`${field} must be ${FIELD_RULES[field][1]}`);
  // Unknown fields are rejected, because a misspelled `ready: false` would default to true and receive
  // traffic.
  for (const field of Object.keys(value))
    if (!Object.hasOwn(FIELD_RULES, field))
      fail(`${JSON.stringify(field)} is not one of ${FIELDS.join(", ")}`);
  const {
    id,
    address,
    ports,
    terminating = false,
    ready = !terminating,
    serving = ready,
    zone,
    nodeName,
    hostname,
  } = value;
  return {
    id,
    address: canonicalizeIp(address),
    ports: { ...ports },
    ready,
    serving,
    terminating,
    zone,
    nodeName,
    hostname,
  };
}

export function isSameBackend(a: FullBackend, b: FullBackend): boolean {
  const portNames = Object.keys(a.ports);
  return (
    FIELDS.every((field) => field === "ports" || a[field] === b[field]) &&
    portNames.length === Object.keys(b.ports).length &&
    portNames.every((name) => a.ports[name] === b.ports[name])
  );
}
