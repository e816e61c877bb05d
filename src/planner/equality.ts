import type { Address, Endpoint, ObjectReference } from "../api/protobuf/messages.ts";

/** Comparisons that treat absent, null and empty values as equal, as the API does. */

type Condition = "ready" | "serving" | "terminating";
type TargetRef = ObjectReference | null | undefined;
type HintList = readonly { readonly name: string }[] | undefined;

export function isSameEndpoint(a: Endpoint, b: Endpoint): boolean {
  return (
    a.addresses.length === b.addresses.length &&
    a.addresses.every((address, i) => address === b.addresses[i]) &&
    getCondition(a, "ready") === getCondition(b, "ready") &&
    getCondition(a, "serving") === getCondition(b, "serving") &&
    getCondition(a, "terminating") === getCondition(b, "terminating") &&
    isSameString(a.hostname, b.hostname) &&
    isSameString(a.nodeName, b.nodeName) &&
    isSameString(a.zone, b.zone) &&
    isSameTargetRef(a.targetRef, b.targetRef) &&
    isSameHintList(a.hints?.forZones, b.hints?.forZones) &&
    isSameHintList(a.hints?.forNodes, b.hints?.forNodes)
  );
}

export function isSameAddress(a: Address, b: Address): boolean {
  return (
    a.ip === b.ip &&
    isSameString(a.hostname, b.hostname) &&
    isSameString(a.nodeName, b.nodeName) &&
    isSameTargetRef(a.targetRef, b.targetRef)
  );
}

/**
 * Returns undefined for an unset condition, which differs from false: consumers treat an unset `ready` as
 * true.
 */
export function getCondition({ conditions }: Endpoint, name: Condition): boolean | undefined {
  return conditions && Object.hasOwn(conditions, name) ? conditions[name] : undefined;
}

function isSameString(a: string | undefined, b: string | undefined): boolean {
  return (a ?? "") === (b ?? "");
}

/** Ignores resourceVersion, which old controllers set and no consumer reads. */
function isSameTargetRef(a: TargetRef, b: TargetRef): boolean {
  return (
    isSameString(a?.uid, b?.uid) &&
    isSameString(a?.name, b?.name) &&
    isSameString(a?.namespace, b?.namespace) &&
    isSameString(a?.kind, b?.kind) &&
    isSameString(a?.apiVersion, b?.apiVersion) &&
    isSameString(a?.fieldPath, b?.fieldPath)
  );
}

function isSameHintList(a: HintList, b: HintList): boolean {
  return (a?.length ?? 0) === (b?.length ?? 0) && (a?.every(({ name }, i) => name === b?.[i]?.name) ?? true);
}
