import { BlockList, isIP } from "node:net";

const getFamily = (address: string) => (isIP(address) === 4 ? "ipv4" : "ipv6");

/** Returns true if `range` is a CIDR or a single IP address. */
export function isIpRange(range: string): boolean {
  const [, base = "", prefixLength = 0] = /^([^/]*)(?:\/(\d+))?$/.exec(range) ?? [];
  return isIP(base) > 0 && Number(prefixLength) <= (isIP(base) === 4 ? 32 : 128);
}

/** Returns a predicate that is true if `ip` is in one of the `ranges` of the same IP family. */
export function createCidrMatcher(ranges: readonly string[]): (ip: string) => boolean {
  // Each family has its own list, because BlockList matches IPv4 addresses against ::/0.
  const lists = { ipv4: new BlockList(), ipv6: new BlockList() };
  for (const [base = "", prefixLength] of ranges.map((range) => range.split("/"))) {
    const family = getFamily(base);
    lists[family].addSubnet(base, Number(prefixLength ?? (family === "ipv4" ? 32 : 128)), family);
  }
  return (ip) => lists[getFamily(ip)].check(ip, getFamily(ip));
}
