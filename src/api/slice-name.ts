import type { Slice } from "./published.ts";

/** ingress-nginx skips a slice unless its name starts with this many leading characters of the Service name. */
const REQUIRED_PREFIX_LENGTH = 57;

export function getRequiredPrefix(serviceName: string): string {
  return serviceName.slice(0, REQUIRED_PREFIX_LENGTH);
}

/** Returns true if ingress-nginx skips the slice because its `name` lacks the required prefix of `service`. */
export function isMisnamed({ name, service }: Pick<Slice, "name" | "service">): boolean {
  return !name.startsWith(getRequiredPrefix(service));
}
