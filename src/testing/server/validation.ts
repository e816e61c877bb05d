import type { Plain } from "../../api/protobuf/plain.ts";
import { ApiError, type Cause } from "../../client/errors.ts";
import { parseAddress } from "./addresses.ts";

type ReportError = (field: string, message: string) => void;

/** Throws the API server's 422 error if `object` is invalid, with one cause per invalid field. */
export function validateObject(object: Plain, oldAddressType?: string): void {
  const causes: Cause[] = [];
  const report: ReportError = (field, message) =>
    causes.push({ reason: "FieldValueInvalid", message, field });
  const { name } = object.metadata;
  if (!name || name.length > 253) report("metadata.name", "must have 1 to 253 characters");
  if (object.kind === "Endpoints") validateEndpoints(object, report);
  if (object.kind === "EndpointSlice") {
    if (object.addressType !== (oldAddressType ?? object.addressType)) report("addressType", "is immutable");
    validateSlice(object, report);
  }
  if (causes.length === 0) return;
  const details = causes.map(({ field, message }) => `${field}: ${message}`).join(", ");
  throw new ApiError(422, "Invalid", `${object.kind} "${name}" is invalid: ${details}`, { causes });
}

function validateSlice({ addressType, endpoints, ports }: Plain<"EndpointSlice">, report: ReportError): void {
  if (!["IPv4", "IPv6", "FQDN"].includes(addressType)) report("addressType", "must be IPv4, IPv6 or FQDN");
  if (endpoints && endpoints.length > 1000) report("endpoints", "must have at most 1000 items");
  if (ports && ports.length > 20_000) report("ports", "must have at most 20000 items");

  const names = new Set<string | undefined>();
  ports?.forEach(({ name }, i) => {
    if (names.has(name)) report(`ports[${i}].name`, "is a duplicate");
    names.add(name);
  });

  endpoints?.forEach((endpoint, i) => {
    const { addresses = [], hints } = endpoint;
    if (addresses.length < 1 || addresses.length > 100) {
      report(`endpoints[${i}].addresses`, "must have 1 to 100 items");
    }
    addresses.forEach((text, j) => {
      if (addressType === "FQDN") return;
      const error = getAddressError(text, addressType === "IPv6");
      if (error) report(`endpoints[${i}].addresses[${j}]`, error);
      else if (parseAddress(text)?.family !== addressType) {
        report(`endpoints[${i}].addresses`, `must be an ${addressType} address`);
      }
    });
    for (const field of ["hostname", "nodeName"] as const) {
      if (endpoint[field] === "") report(`endpoints[${i}].${field}`, "must not be empty");
    }
    if (hints?.forZones && hints.forZones.length > 8) {
      report(`endpoints[${i}].hints.forZones`, "must have at most 8 items");
    }
  });
}

function validateEndpoints({ subsets }: Plain<"Endpoints">, report: ReportError): void {
  subsets?.forEach((subset, i) => {
    if (!subset.addresses?.length && !subset.notReadyAddresses?.length) {
      report(`subsets[${i}]`, "must specify `addresses` or `notReadyAddresses`");
    }
    for (const list of ["addresses", "notReadyAddresses"] as const) {
      subset[list]?.forEach(({ ip = "", nodeName }, j) => {
        const error = getAddressError(ip);
        if (error) report(`subsets[${i}].${list}[${j}].ip`, error);
        if (nodeName === "") report(`subsets[${i}].${list}[${j}].nodeName`, "must not be empty");
      });
    }
  });
}

/**
 * Returns the validation error of an IP. As in Kubernetes 1.36+, leading zeros and IPv4-mapped IPs are
 * invalid.
 */
function getAddressError(text: string, mustBeCanonical = false): string | undefined {
  const address = parseAddress(text);
  if (!address) return "must be a valid IP address";
  if ((mustBeCanonical || address.family === "IPv4") && address.canonical !== text)
    return "must be in canonical form";
  return address.reserved ? "may not be unspecified, loopback or link-local" : undefined;
}
