// Copies the backends of another cluster's Service into the Service of that name in this one.
//
//   bun examples/copy-service.ts shop/web remote.kubeconfig
import { createController, type FullBackend, watchEndpoints } from "slicekeeper";

const [service = "", kubeconfig] = process.argv.slice(2);
/** Removes `nodeName`, because the remote cluster's Nodes do not exist in this one. */
const omitNodeNames = (backends: readonly FullBackend[]) =>
  backends.map(({ nodeName: _, ...backend }) => backend);

const controller = createController({ controllers: [], managedBy: "copy.example.com" });
await controller.start();

// Until the remote cluster responds, the previously copied backends stay published.
const remote = await watchEndpoints(service, { kubeconfig });
controller.publish(service, omitNodeNames(remote.backends)).catch(console.error);
remote.on("change", ({ added, changed, removed }) => {
  controller
    .publish(service, { added: omitNodeNames(added), changed: omitNodeNames(changed), removed })
    .catch(console.error);
});
remote.on("lost", ({ error }) => console.error(`Keeping the last backends: ${error.message}`));

process.once("SIGTERM", () => Promise.all([remote.close(), controller.stop()]));
