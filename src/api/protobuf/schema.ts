import protobuf from "protobufjs";

/**
 * The Kubernetes messages that slicekeeper reads or writes. Messages that it writes back declare every field,
 * because decoding drops unknown fields. Counters and seconds are int64 upstream; uint32 decodes the same
 * varint without allocating a Long.
 */
const DEFINITIONS = `
edition = "2023";
option features.utf8_validation = NONE;

message Unknown { TypeMeta typeMeta = 1; bytes raw = 2; }
message TypeMeta { string apiVersion = 1; string kind = 2; }
message WatchEvent { string type = 1; RawExtension object = 2; }
message RawExtension { bytes raw = 1; }
message List { ListMeta metadata = 1; repeated bytes items = 2; }
message ListMeta { string resourceVersion = 2; string continue = 3; }
message Status { string status = 2; string message = 3; string reason = 4; StatusDetails details = 5; int32 code = 6; }
message StatusDetails { repeated StatusCause causes = 4; int32 retryAfterSeconds = 5; }
message StatusCause { string reason = 1; string message = 2; string field = 3; }

message Time { uint32 seconds = 1; }
message MicroTime { uint32 seconds = 1; uint32 nanos = 2; }
message IntOrString { uint32 type = 1; int32 intVal = 2; string strVal = 3; }
message Quantity { string string = 1; }

message ObjectMeta {
  string name = 1; string generateName = 2; string namespace = 3; string uid = 5; string resourceVersion = 6;
  uint32 generation = 7; Time creationTimestamp = 8; Time deletionTimestamp = 9;
  uint32 deletionGracePeriodSeconds = 10; map<string, string> labels = 11; map<string, string> annotations = 12;
  repeated OwnerReference ownerReferences = 13; repeated string finalizers = 14;
  repeated ManagedFieldsEntry managedFields = 17;
}
message OwnerReference {
  string kind = 1; string name = 3; string uid = 4; string apiVersion = 5; bool controller = 6;
  bool blockOwnerDeletion = 7;
}
message ManagedFieldsEntry {
  string manager = 1; string operation = 2; string apiVersion = 3; Time time = 4; string fieldsType = 6;
  FieldsV1 fieldsV1 = 7;
}
message FieldsV1 { string raw = 1; }
message ObjectReference {
  string kind = 1; string namespace = 2; string name = 3; string uid = 4; string apiVersion = 5;
  string resourceVersion = 6; string fieldPath = 7;
}

message Pod { ObjectMeta metadata = 1; PodSpec spec = 2; PodStatus status = 3; }
message PodSpec {
  repeated Container containers = 2; string nodeName = 10; string hostname = 16; string subdomain = 17;
  repeated Container initContainers = 20; repeated ReadinessGate readinessGates = 28;
}
message ReadinessGate { string conditionType = 1; }
message Container { string name = 1; repeated ContainerPort ports = 6; string restartPolicy = 24; }
message ContainerPort { string name = 1; int32 containerPort = 3; string protocol = 4; }
message PodStatus {
  string phase = 1; repeated PodCondition conditions = 2; string reason = 4;
  repeated ContainerStatus containerStatuses = 8; repeated ContainerStatus initContainerStatuses = 10;
  repeated PodIP podIPs = 12;
}
message PodCondition { string type = 1; string status = 2; Time lastTransitionTime = 4; string reason = 5; string message = 6; }
message ContainerStatus { string name = 1; ContainerState state = 2; ContainerState lastState = 3; bool ready = 4; }
message ContainerState { Waiting waiting = 1; Terminated terminated = 3; }
message Waiting { string reason = 1; string message = 2; }
message Terminated { int32 exitCode = 1; string reason = 3; }
message Condition { string type = 1; string status = 2; Time lastTransitionTime = 4; }
message PodIP { string ip = 1; }

message Service { ObjectMeta metadata = 1; ServiceSpec spec = 2; }
message ServiceSpec {
  repeated ServicePort ports = 1; map<string, string> selector = 2; string clusterIP = 3; string type = 4;
  string externalName = 10; string externalTrafficPolicy = 11; bool publishNotReadyAddresses = 13;
  repeated string ipFamilies = 19; string internalTrafficPolicy = 22; string trafficDistribution = 23;
}
message ServicePort {
  string name = 1; string protocol = 2; int32 port = 3; IntOrString targetPort = 4; string appProtocol = 6;
}

message Node { ObjectMeta metadata = 1; NodeSpec spec = 2; NodeStatus status = 3; }
message NodeSpec { repeated Taint taints = 5; }
message Taint { string key = 1; string effect = 3; }
message NodeStatus { map<string, Quantity> allocatable = 2; repeated Condition conditions = 4; }

message Endpoints { ObjectMeta metadata = 1; repeated EndpointSubset subsets = 2; }
message EndpointSubset {
  repeated EndpointAddress addresses = 1; repeated EndpointAddress notReadyAddresses = 2;
  repeated SubsetPort ports = 3;
}
message EndpointAddress { string ip = 1; ObjectReference targetRef = 2; string hostname = 3; string nodeName = 4; }
message SubsetPort { string name = 1; int32 port = 2; string protocol = 3; string appProtocol = 4; }

message EndpointSlice {
  ObjectMeta metadata = 1; repeated Endpoint endpoints = 2; repeated SlicePort ports = 3; string addressType = 4;
}
message Endpoint {
  repeated string addresses = 1; EndpointConditions conditions = 2; string hostname = 3;
  ObjectReference targetRef = 4; map<string, string> deprecatedTopology = 5; string nodeName = 6; string zone = 7;
  EndpointHints hints = 8;
}
message EndpointConditions { bool ready = 1; bool serving = 2; bool terminating = 3; }
message EndpointHints { repeated Named forZones = 1; repeated Named forNodes = 2; }
message Named { string name = 1; }
message SlicePort { string name = 1; string protocol = 2; int32 port = 3; string appProtocol = 4; }

message Lease { ObjectMeta metadata = 1; LeaseSpec spec = 2; }
message LeaseSpec {
  string holderIdentity = 1; int32 leaseDurationSeconds = 2; MicroTime acquireTime = 3; MicroTime renewTime = 4;
  int32 leaseTransitions = 5; string strategy = 6; string preferredHolder = 7;
}

message Event {
  ObjectMeta metadata = 1; ObjectReference involvedObject = 2; string reason = 3; string message = 4;
  EventSource source = 5; Time firstTimestamp = 6; Time lastTimestamp = 7; int32 count = 8; string type = 9;
  string reportingComponent = 14;
}
message EventSource { string component = 1; }

message SelfSubjectAccessReview { AccessReviewSpec spec = 2; AccessReviewStatus status = 3; }
message AccessReviewSpec { ResourceAttributes resourceAttributes = 1; }
message ResourceAttributes { string namespace = 1; string verb = 2; string group = 3; string resource = 5; string name = 7; }
message AccessReviewStatus { bool allowed = 1; string evaluationError = 3; }

// Projections of the messages above, which omit the fields that hot paths do not need.
message MetadataView { PreservedMeta metadata = 1; }
message NodeView { ObjectMeta metadata = 1; NodeStatus status = 3; }
message RequestMetadataView { ObjectMeta metadata = 1; }
message PreservedMeta {
  string name = 1; string generateName = 2; string namespace = 3; string uid = 5; string resourceVersion = 6;
  Time deletionTimestamp = 9; map<string, string> labels = 11; map<string, string> annotations = 12;
  repeated OwnerReference ownerReferences = 13; repeated string finalizers = 14;
}
message ManagedFieldsView { ManagedMeta metadata = 1; }
message ManagedMeta { repeated ManagedFieldsEntry managedFields = 17; }
message SliceContent { repeated Endpoint endpoints = 2; repeated SlicePort ports = 3; string addressType = 4; }
message EndpointsContent { repeated EndpointSubset subsets = 2; }
`;

export const schema: protobuf.Root = protobuf
  .parse(DEFINITIONS, { keepCase: true })
  .root.resolveAll() as protobuf.Root;
