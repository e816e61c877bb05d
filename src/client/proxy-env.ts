import { isIP } from "node:net";
import { createCidrMatcher, isIpRange } from "../util/cidr.ts";
import { getHostPort } from "./paths.ts";

const LOOPBACK = "localhost,127.0.0.0/8,::1";

/**
 * Returns the environment variable that sets the proxy for `server`, and the proxy URL, by kubectl's rules.
 * The common libraries do not support CIDRs in NO_PROXY, which clusters use to exempt their Service network.
 */
export function getProxyFromEnv(server: URL): { variable: string; url: string } | undefined {
  const readEnv = (name: string): string => process.env[name] || process.env[name.toLowerCase()] || "";
  const variable = server.protocol === "https:" ? "HTTPS_PROXY" : "HTTP_PROXY";
  const value = readEnv(variable);
  const exemptions = `${LOOPBACK},${readEnv("NO_PROXY")}`.toLowerCase().split(",");
  if (!value || exemptions.some((entry) => matchesNoProxyEntry(entry.trim(), getHostPort(server))))
    return undefined;
  return { variable, url: value.includes("://") ? value : `http://${value}` };
}

/** Matches a NO_PROXY `entry`: `*`, a CIDR, or an IP address or domain with an optional port. */
function matchesNoProxyEntry(entry: string, { host, port }: { host: string; port: number }): boolean {
  if (entry === "*") return true;
  const [, name = entry, entryPort] =
    /^\[(.*)\](?::(\d+))?$/.exec(entry) ?? /^([^:]*):(\d+)$/.exec(entry) ?? [];
  if (name === "" || (entryPort && Number(entryPort) !== port)) return false;
  if (isIP(host)) return isIpRange(name) && createCidrMatcher([name])(host);
  // With a leading dot, the entry matches only subdomains.
  const domain = name.replace(/^\*\./, ".");
  return domain.startsWith(".") ? host.endsWith(domain) : `.${host}`.endsWith(`.${domain}`);
}
