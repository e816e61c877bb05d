import { parseMilliValue } from "../../api/quantity.ts";
import { ENDPOINTS_MANAGER, SLICE_MANAGERS as MANAGERS } from "../../api/well-known.ts";
import type { ControllerName } from "../../reconcile/reconciler.ts";
import { isIpRange } from "../../util/cidr.ts";
import { getErrorMessage } from "../../util/logger.ts";
import { sumBy } from "../../util/numbers.ts";

/**
 * Parses a flag string or an option value. Throws an error of the form "expected ..." if `value` is invalid.
 */
export type Parser<T> = (value: unknown) => T;

const UNIT_MS: Record<string, number> = {
  ns: 1e-6,
  us: 1e-3,
  µs: 1e-3,
  μs: 1e-3,
  ms: 1,
  s: 1e3,
  m: 6e4,
  h: 36e5,
};
const DURATION_PART = /(\d+(?:\.\d*)?|\.\d+)(ns|[uµμ]s|ms|s|m|h)/gy;
/** A resync delay of twice this value still fits the 32-bit limit of `setTimeout`. */
const MAX_DURATION_MS = 10 * 24 * 36e5;

function throwExpected(description: string): never {
  throw new Error(`expected ${description}`);
}

function toNumber(value: unknown): number {
  if (typeof value === "number") return value;
  return typeof value === "string" && /^\d+(\.\d+)?$/.test(value) ? Number(value) : Number.NaN;
}

/** Accepts an array or a comma-separated string. */
function toList(value: unknown): string[] {
  return (Array.isArray(value) ? value : String(value).split(",")).map((item) => String(item).trim());
}

export function createIntegerParser(min: number, max: number): Parser<number> {
  return (value) => {
    const number = toNumber(value);
    if (Number.isInteger(number) && number >= min && number <= max) return number;
    return throwExpected(`an integer from ${min} to ${max}`);
  };
}

export const parseRate: Parser<number> = (value) => {
  const number = toNumber(value);
  return Number.isFinite(number) && number >= 0 ? number : throwExpected("a number, or 0 for no limit");
};

export const parseBytes: Parser<number> = (value) => {
  const isQuantity = typeof value === "string" && value !== "0";
  const number = isQuantity ? parseMilliValue(value) / 1000 || Number.NaN : toNumber(value);
  if (number === 0 || (number >= 1 && Number.isFinite(number))) return number;
  return throwExpected("a quantity such as 500M or 1G, or 0 for no limit");
};

/** Parses a Go duration string such as `1m30s`, or a number of milliseconds. */
export const parseDuration: Parser<number> = (value) => {
  let ms = typeof value === "number" ? value : Number.NaN;
  if (typeof value === "string") {
    const parts = [...value.matchAll(DURATION_PART)];
    const isFullMatch = value === "0" || (value !== "" && parts.map(([part]) => part).join("") === value);
    if (isFullMatch) ms = sumBy(parts, ([, count, unit = ""]) => Number(count) * (UNIT_MS[unit] ?? 0));
  }
  if (ms >= 0 && ms <= MAX_DURATION_MS) return ms;
  return throwExpected("a duration such as 500ms, 1.5s or 2m, of at most 240h");
};

export const parseBoolean: Parser<boolean> = (value) => {
  const lowerCase = String(value).toLowerCase();
  if (["true", "t", "1"].includes(lowerCase)) return true;
  return ["false", "f", "0"].includes(lowerCase) ? false : throwExpected("true or false");
};

export function createEnumParser<T extends string>(...choices: T[]): Parser<T> {
  return (value) => choices.find((choice) => choice === value) ?? throwExpected(choices.join(" or "));
}

function createPatternParser(pattern: RegExp, description: string): Parser<string> {
  return (value) => (typeof value === "string" && pattern.test(value) ? value : throwExpected(description));
}

export const parseText = createPatternParser(/^./, "a non-empty string");
const DNS_LABEL = /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/;
export const parseNamespace = createPatternParser(DNS_LABEL, "the name of a namespace");
export const parseBareServiceName = createPatternParser(DNS_LABEL, "the name of a Service");
const OBJECT_NAME = /^[a-z0-9]([a-z0-9.-]{0,198}[a-z0-9])?$/;
export const parseObjectName = createPatternParser(
  OBJECT_NAME,
  "lower-case letters, digits, dashes and dots",
);

const DNS_NAME = /^(?=.{1,63}$)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$/;

/** Accepts a label value that is also valid in a Lease name, and is not reserved by a controller. */
export const parseManagedBy: Parser<string> = (value) => {
  const isReserved = [...MANAGERS, ENDPOINTS_MANAGER].some((manager) => manager === value);
  if (typeof value === "string" && DNS_NAME.test(value) && !isReserved) return value;
  return throwExpected(
    "an unreserved DNS name such as inventory.example.com, in lower case and of at most 63 characters",
  );
};

export const parseCidrs: Parser<string[]> = (value) => {
  const ranges = toList(value);
  if (ranges.length > 0 && ranges.every((range) => range.includes("/") && isIpRange(range))) return ranges;
  return throwExpected("CIDRs such as 192.168.7.0/24,fd00:7::/64");
};

export const parseShard: Parser<{ index: number; count: number }> = (value) => {
  const [index = 0, count = 0] = /^(\d{1,4})\/(\d{1,4})$/.exec(String(value))?.slice(1).map(Number) ?? [];
  return index < count ? { index, count } : throwExpected("I/N, with I from 0 to N-1");
};

/** The legacy name that kube-controller-manager also accepts for each controller. */
const ALIASES: Readonly<Record<ControllerName, string>> = {
  "endpointslice-controller": "endpointslice",
  "endpointslice-mirroring-controller": "endpointslicemirroring",
  "endpoints-controller": "endpoint",
};
export const CONTROLLERS = Object.keys(ALIASES) as ControllerName[];

/** As in kube-controller-manager, `*` selects all controllers and `-name` excludes one. */
export const parseControllers: Parser<ControllerName[]> = (value) => {
  const items = toList(value);
  const names = CONTROLLERS.flatMap((name) => [name, ALIASES[name]]);
  const isValid = items.every((item) => item === "*" || names.includes(item.replace(/^-/, "")));
  const isListed = (name: ControllerName, prefix = ""): boolean =>
    items.includes(prefix + name) || items.includes(prefix + ALIASES[name]);
  const includesAll = items.includes("*");
  const selected = CONTROLLERS.filter((name) => (includesAll || isListed(name)) && !isListed(name, "-"));
  if (isValid && selected.length > 0) return selected;
  return throwExpected(
    `one or more of ${CONTROLLERS.join(", ")}, or * followed by exclusions, as in *,-endpoints-controller`,
  );
};

/**
 * Returns `parser(value)`, or throws a `TypeError` that names the option, the value and the expected form.
 */
export function parseOption<T>(name: string, parser: Parser<T>, value: unknown): T {
  try {
    return parser(value);
  } catch (error) {
    throw new TypeError(`invalid ${name} ${JSON.stringify(value)}: ${getErrorMessage(error)}`);
  }
}
