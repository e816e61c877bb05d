// npm run test:node: builds the images, then runs operations.test.ts on a kubeadm node in new Linux
// namespaces.
import { dirname, join } from "node:path";
import { requireRoot, runIsolated } from "../support/env/isolation.ts";
import { createTempDirectory } from "../support/env/processes.ts";
import { CACHE_DIRECTORY, createCondaInstaller, ensureInstalled, getToolPath } from "../support/env/tools.ts";

requireRoot("npm run test:node");

// The namespaces have no external network, so all tools are downloaded first.
const tools = ["kubeadm", "kubelet", "kubectl", "etcd", "helm", "traefik", "coredns"] as const;
const PATH = [...new Set(tools.map((tool) => dirname(getToolPath(tool)))), process.env.PATH].join(":");
const nodejs = ensureInstalled(join(CACHE_DIRECTORY, "nodejs-24"), createCondaInstaller(["nodejs=24"]));

const env = { PATH, IMAGES: join(createTempDirectory(), "images") };
process.exitCode =
  runIsolated("shared", ["sh", "test/e2e-node/images.sh", join(CACHE_DIRECTORY, "images"), nodejs], env) ||
  runIsolated("private", ["node_modules/.bin/vitest", "run", "--config=test/e2e-node/vitest.config.ts"], env);
