// Publishes the addresses of a DNS name, such as a managed database's, as the backends of a Service.
//
//   bun examples/dns-database.ts shop/db db.example.com
import { Resolver } from "node:dns/promises";
import { createController } from "slicekeeper";

const [service = "", hostname = ""] = process.argv.slice(2);
const { DNS_SERVER } = process.env;
const resolver = new Resolver({ timeout: 2000, tries: 1 });
if (DNS_SERVER) resolver.setServers([DNS_SERVER]);

const controller = createController({ controllers: [], managedBy: "dns.example.com" });
await controller.start();

async function refreshBackends(): Promise<void> {
  // If the lookup fails, `publish` is not called, and the previous addresses stay published.
  const addresses = await resolver.resolve4(hostname);
  await controller.publish(
    service,
    addresses.map((address) => ({ id: address, address, ports: { pg: 5432 } })),
  );
}
const timer = setInterval(
  () => refreshBackends().catch((error: Error) => console.error(error.message)),
  1000,
);

process.once("SIGTERM", () => {
  clearInterval(timer);
  void controller.stop();
});
