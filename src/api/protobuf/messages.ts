/** Types of the decoded messages in schema.ts. An unset scalar decodes as "", 0 or false. */

export type StringMap = Readonly<Record<string, string>>;

export interface Time {
  readonly seconds: number;
  readonly nanos?: number;
}

export interface Identity {
  readonly name: string;
  readonly namespace: string;
  readonly uid: string;
  readonly resourceVersion: string;
}

export interface OwnerReference {
  readonly apiVersion: string;
  readonly kind: string;
  readonly name: string;
  readonly uid: string;
  readonly controller: boolean;
  readonly blockOwnerDeletion: boolean;
}

export interface ObjectMeta extends Identity {
  readonly generateName: string;
  readonly generation: number;
  readonly creationTimestamp: Time | null;
  readonly deletionTimestamp: Time | null;
  readonly labels: StringMap;
  readonly annotations: StringMap;
  readonly ownerReferences: readonly OwnerReference[];
  readonly finalizers: readonly string[];
  readonly managedFields: readonly { readonly manager: string; readonly fieldsV1: { raw: string } | null }[];
}

/** The metadata that an update must preserve. The API server maintains the other fields. */
export type PreservedMeta = Omit<ObjectMeta, "generation" | "creationTimestamp" | "managedFields">;

/**
 * Metadata in a write request. A single empty `managedFields` entry makes the API server clear that field.
 */
export type RequestMeta = Partial<PreservedMeta> & {
  readonly managedFields?: readonly [Record<string, never>];
};

export interface ObjectReference {
  readonly kind?: string;
  readonly namespace?: string;
  readonly name?: string;
  readonly uid?: string;
  readonly apiVersion?: string;
  readonly resourceVersion?: string;
  readonly fieldPath?: string;
}

export interface Condition {
  readonly type: string;
  readonly status: string;
  readonly lastTransitionTime: Time | null;
}

export interface ContainerPort {
  readonly name: string;
  readonly containerPort: number;
  readonly protocol: string;
}

export interface ServiceMessage {
  readonly metadata: ObjectMeta;
  readonly spec: {
    readonly ports: readonly {
      readonly name: string;
      readonly protocol: string;
      readonly port: number;
      readonly appProtocol: string;
      readonly targetPort: { readonly intVal: number; readonly strVal: string } | null;
    }[];
    readonly selector: StringMap;
    readonly clusterIP: string;
    readonly type: string;
    readonly publishNotReadyAddresses: boolean;
    readonly ipFamilies: readonly string[];
    readonly trafficDistribution: string;
  } | null;
}

export interface NodeMessage {
  readonly metadata: ObjectMeta;
  readonly status: {
    readonly allocatable: Readonly<Record<string, { readonly string: string }>>;
    readonly conditions: readonly Condition[];
  } | null;
}

/** A port of an EndpointSlice or of an Endpoints subset. The two messages differ only in field numbers. */
export interface Port {
  readonly name: string;
  readonly protocol: string;
  readonly port: number;
  readonly appProtocol?: string;
}

export interface Hints {
  readonly forZones?: readonly { readonly name: string }[];
  readonly forNodes?: readonly { readonly name: string }[];
}

export interface Endpoint {
  readonly addresses: readonly string[];
  readonly conditions?: {
    readonly ready?: boolean;
    readonly serving?: boolean;
    readonly terminating?: boolean;
  } | null;
  readonly hostname?: string;
  readonly targetRef?: ObjectReference | null;
  readonly nodeName?: string;
  readonly zone?: string;
  readonly hints?: Hints | null;
}

export interface SliceContent {
  readonly addressType: string;
  readonly ports: readonly Port[];
  readonly endpoints: readonly Endpoint[];
}

export interface Address {
  readonly ip: string;
  readonly targetRef?: ObjectReference | null;
  readonly hostname?: string;
  readonly nodeName?: string;
}

export interface Subset {
  readonly addresses: readonly Address[];
  readonly notReadyAddresses: readonly Address[];
  readonly ports: readonly Port[];
}

export interface LeaseSpec {
  readonly holderIdentity: string;
  readonly leaseDurationSeconds: number;
  readonly acquireTime: Time | null;
  readonly renewTime: Time | null;
  readonly leaseTransitions: number;
}

export interface EventMessage {
  readonly metadata: Partial<ObjectMeta>;
  readonly involvedObject: ObjectReference;
  readonly reason: string;
  readonly message: string;
  readonly source: { readonly component: string };
  readonly reportingComponent: string;
  readonly firstTimestamp: Time;
  readonly lastTimestamp: Time;
  readonly count: number;
  readonly type: string;
}
