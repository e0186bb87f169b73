package e2e

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/client"
	"github.com/batchd/batchd/api/host"
	"github.com/batchd/batchd/api/pki"
	"github.com/batchd/batchd/e2e/rig"
)

// callers is a set of kinds of caller.
type callers uint

const (
	// nobody has no certificate, and says that it is root.
	nobody callers = 1 << iota
	// expiredToken and validToken have a join token and no certificate.
	expiredToken
	validToken
	// owner is the user whose job and files the calls name.
	owner
	// otherUser is named in the policy's operators, but calls from a worker. operator is the same user on an admin host.
	otherUser
	operator
	// workerRoot is root on a worker, whose agent claims for it all that a server could. socketRoot calls through a real agent's socket.
	workerRoot
	socketRoot
	// anAgent and aServer call for themselves. removedAgent speaks for owner.
	anAgent
	aServer
	removedAgent

	users = owner | otherUser | operator | workerRoot | socketRoot
)

var callerNames = map[callers]string{
	nobody: "nobody", expiredToken: "an expired token", validToken: "a valid token", owner: "the owner", otherUser: "another user",
	operator: "an operator", workerRoot: "root on a worker", socketRoot: "root at a worker's socket", anAgent: "an agent",
	aServer: "a server", removedAgent: "a removed agent",
}

// guard is one RPC's row. Every caller that is not allowed must be refused.
type guard struct {
	allowed callers
	// request is empty if it is nil. Its key, if it has one, is filled in.
	request proto.Message
	// then is what an allowed caller gets, where the request is one that can do no harm. Zero is success.
	then connect.Code
}

// subjects is what the calls are about.
type subjects struct {
	held    string
	running *api.JobRef
	// file can be read and written by the owner only.
	file, server string
}

func guards(s subjects) map[string]guard {
	const invalid, notFound = connect.CodeInvalidArgument, connect.CodeNotFound
	held := &api.JobFilter{Ids: []string{s.held}}
	return map[string]guard{
		"Batch/Submit":            {allowed: owner | otherUser | operator, request: &api.SubmitRequest{Spec: &api.JobSpec{Name: "job", Hold: true, SubmitDir: "/", Args: []string{"true"}}}},
		"Batch/GetJob":            {allowed: owner | operator, request: &api.GetJobRequest{Id: s.held, Contents: true}},
		"Batch/ListJobs":          {allowed: users},
		"Batch/WatchJobs":         {allowed: users, request: &api.WatchJobsRequest{Ids: held.Ids}},
		"Batch/ControlJobs":       {allowed: owner | operator, request: &api.ControlJobsRequest{Action: api.JobAction_JOB_ACTION_HOLD, Filter: held}},
		"Batch/AlterJob":          {allowed: owner | operator, request: &api.AlterJobRequest{Id: s.held, Revision: 99}, then: connect.CodeAborted},
		"Batch/ExplainJob":        {allowed: users, request: &api.ExplainJobRequest{Id: s.held}},
		"Batch/ListLine":          {allowed: users},
		"Batch/ListOpenings":      {allowed: users, request: &api.ListOpeningsRequest{Spec: &api.JobSpec{Name: "job", User: "alice", Groups: "alice", SubmitDir: "/"}}},
		"Batch/GetSite":           {allowed: users},
		"Batch/ListNodes":         {allowed: users},
		"Batch/ControlNodes":      {allowed: operator, request: &api.ControlNodesRequest{Action: api.NodeAction_NODE_ACTION_RESUME, Names: []string{"n1"}}},
		"Batch/ListQueues":        {allowed: users},
		"Batch/ListShares":        {allowed: users},
		"Batch/CreateReservation": {allowed: operator, then: invalid},
		"Batch/ListReservations":  {allowed: users},
		"Batch/DeleteReservation": {allowed: operator, request: &api.DeleteReservationRequest{Name: "none"}, then: notFound},
		"Batch/GetPolicy":         {allowed: users},
		"Batch/ApplyPolicy":       {allowed: operator, request: &api.ApplyPolicyRequest{Text: guardedPolicy}},
		"Batch/GetCluster":        {allowed: users},
		"Batch/RemoveServer":      {allowed: operator, request: &api.RemoveServerRequest{Name: "none"}, then: notFound},
		"Batch/PauseCluster":      {allowed: operator, request: &api.PauseClusterRequest{Resume: true}},
		"Batch/Backup":            {allowed: operator},
		"Batch/CreateToken":       {allowed: operator, request: &api.CreateTokenRequest{Role: api.Role_ROLE_AGENT, SecretHash: pki.Hash([]byte(pki.NewSecret()))}},
		"Batch/ListTokens":        {allowed: operator},
		"Batch/RevokeToken":       {allowed: operator, request: &api.RevokeTokenRequest{Ids: []string{"none"}}, then: notFound},

		// A daemon that speaks for a user is still that daemon. Only at its socket is the user alone.
		"Cluster/Enrol":        {allowed: validToken, request: &api.EnrolRequest{Role: api.Role_ROLE_AGENT}, then: invalid},
		"Cluster/Session":      {allowed: users&^socketRoot | anAgent, then: invalid},
		"Cluster/Locate":       {allowed: users&^socketRoot | anAgent | aServer, request: &api.LocateRequest{Host: "agent/n1"}},
		"Cluster/Renew":        {allowed: users&^socketRoot | anAgent | aServer, then: invalid},
		"Cluster/Join":         {allowed: aServer, request: &api.JoinRequest{Address: s.server}, then: connect.CodeUnavailable},
		"Cluster/Probe":        {allowed: aServer},
		"Cluster/FetchHistory": {allowed: aServer},

		"Witnessing/Vouch": {allowed: anAgent | aServer},

		// Root on the node itself could read the file anyway.
		"Files/ReadFile":  {allowed: owner | socketRoot, request: &api.ReadFileRequest{Path: s.file}},
		"Files/WriteFile": {allowed: owner | socketRoot, request: &api.WriteFileRequest{Target: &api.FileTarget{Path: s.file, Mode: 0o600}}},
		"Files/StatFile":  {allowed: owner | socketRoot, request: &api.StatFileRequest{Path: s.file}},
		"Tasks/GetParts":  {allowed: owner, request: &api.GetPartsRequest{Job: s.running}},
		"Tasks/Attach":    {allowed: owner, request: &api.TaskInput{Target: &api.TaskTarget{Job: s.running}}, then: invalid},
	}
}

const guardedPolicy = "operators = [\"bob\"]\nadmin_hosts = [\"login\"]\n"

// rpcs gives every method of every service in the schema, as Service/Method.
func rpcs() map[string]protoreflect.MethodDescriptor {
	methods := map[string]protoreflect.MethodDescriptor{}
	protoregistry.GlobalFiles.RangeFilesByPackage(api.File_batch_proto.Package(), func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				methods[string(service.Name()+"/"+service.Methods().Get(j).Name())] = service.Methods().Get(j)
			}
		}
		return true
	})
	return methods
}

func TestEveryRPCHasAGuardRow(t *testing.T) {
	wantEach(t, slices.Collect(maps.Keys(guards(subjects{}))), slices.Collect(maps.Keys(rpcs()))...)
}

// call makes any kind of call with one request, and gives its first answer.
func call(ctx context.Context, c *connect.Client, method protoreflect.MethodDescriptor, request proto.Message) (proto.Message, error) {
	ctx, cancel := context.WithTimeout(ctx, rig.Patience)
	defer cancel()
	spec := connect.Spec{Schema: method, Procedure: "/" + string(method.Parent().FullName()) + "/" + string(method.Name())}
	if method.IsStreamingClient() {
		spec.StreamType |= connect.StreamTypeClient
	}
	if method.IsStreamingServer() {
		spec.StreamType |= connect.StreamTypeServer
	}
	response := dynamicpb.NewMessage(method.Output())
	stream, err := c.CallClientStream(ctx, spec)
	if err != nil {
		return response, err
	}
	defer stream.Close()
	// Receive gives the cause of a failed Send.
	_ = stream.Send(request)
	_ = stream.CloseSend()
	if err = stream.Receive(response); errors.Is(err, io.EOF) {
		err = nil
	}
	return response, err
}

func setText(message proto.Message, name protoreflect.Name, text string) {
	if field := message.ProtoReflect().Descriptor().Fields().ByName(name); field != nil {
		message.ProtoReflect().Set(field, protoreflect.ValueOfString(text))
	}
}

// refused reports whether a call was turned away for who made it. ControlJobs says so of each job, and the kernel of a file.
func refused(response proto.Message, err error) bool {
	controlled := &api.ControlJobsResponse{}
	if err == nil && response.ProtoReflect().Descriptor() == controlled.ProtoReflect().Descriptor() {
		proto.Merge(controlled, response)
		return controlled.Count == 0 && strings.Contains(controlled.String(), "permission denied")
	}
	code := connect.CodeOf(err)
	return code == connect.CodePermissionDenied || code == connect.CodeUnauthenticated ||
		code == connect.CodeFailedPrecondition && strings.HasSuffix(client.Message(err), ": permission denied")
}

func newToken(t *testing.T, c *rig.Cluster, ttl string) pki.Token {
	token, err := pki.ParseToken(c.Admin.Run("token", "create", "--ttl", ttl))
	want(t, "error", err, nil)
	return token
}

func TestEveryRPCAgainstEveryKindOfCaller(t *testing.T) {
	needIsolation(t)
	c, node := oneNode(t, 1)
	c.Apply(guardedPolicy)
	expired, valid := newToken(t, c, "1s"), newToken(t, c, "1h")
	worker, login, removed := enrolled(t, c, api.Role_ROLE_AGENT, "worker"), enrolled(t, c, api.Role_ROLE_AGENT, "login"), enrolled(t, c, api.Role_ROLE_AGENT, "removed")
	second := enrolled(t, c, api.Role_ROLE_SERVER, "s2")
	running := c.User.Submit(script("echo secret >$HOME/file", recordID, c.Gate().Wait()))
	number, _ := strconv.ParseUint(running, 10, 64)
	s := subjects{c.User.Submit("true", "--hold"), api.WholeJob(number).Ref(), c.Home(rig.Alice) + "/file", c.Servers[0].Address}
	c.AwaitLines("runs", 1)
	c.Admin.Run("node", "remove", "removed")
	c.Await("the token to expire", func() bool {
		return !strings.Contains(c.Admin.Run("token", "list"), pki.TokenID(pki.Hash([]byte(expired.Secret))))
	})
	c.Await("the node to hear of the removal", func() bool {
		_, err := api.NewFilesClient(removed.As(host.User{Name: "alice"}, "agent/n1", node.Address)).StatFile(t.Context(), &api.StatFileRequest{Path: "/"})
		return err != nil
	})

	socket, err := client.Dial(node.Socket)
	want(t, "error", err, nil)
	uncertified := func(address string, token pki.Token) *connect.Client {
		// The test's own daemon knows whom to trust, and shows no certificate.
		config := worker.ClientTLS(func(pki.Peer) bool { return true })
		config.GetClientCertificate = nil
		transport := &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true}
		t.Cleanup(transport.CloseIdleConnections)
		header := http.Header{"Batchd-User": {"name=root&admin=true"}, "Authorization": {"Bearer " + token.String()}}
		return client.Over(client.WithHeader(transport, header), "https://"+address)
	}
	clients := func(daemon, address string) map[callers]*connect.Client {
		alice, bob := host.User{Name: "alice", Groups: "alice"}, host.User{Name: "bob", Groups: "bob"}
		return map[callers]*connect.Client{
			nobody: uncertified(address, pki.Token{}), expiredToken: uncertified(address, expired), validToken: uncertified(address, valid),
			owner: worker.As(alice, daemon, address), otherUser: worker.As(bob, daemon, address), operator: login.As(bob, daemon, address),
			workerRoot: worker.As(host.User{Name: "root", Admin: true}, daemon, address), socketRoot: socket.Host(daemon),
			anAgent: worker.As(host.User{}, daemon, address), aServer: second.As(host.User{}, daemon, address), removedAgent: removed.As(alice, daemon, address),
		}
	}
	ofServer, ofNode := clients("server/s1", s.server), clients("agent/n1", node.Address)
	served := map[protoreflect.Name][]map[callers]*connect.Client{
		"Batch": {ofServer}, "Cluster": {ofServer}, "Files": {ofNode, ofServer}, "Tasks": {ofNode}, "Witnessing": {ofNode},
	}

	for name, method := range rpcs() {
		row := guards(s)[name]
		want(t, "some daemon is known to serve "+name, served[method.Parent().Name()] != nil, true)
		for i, connections := range served[method.Parent().Name()] {
			if i > 0 {
				// A worker's root has no rights on another host.
				row.allowed &^= socketRoot
			}
			for caller, who := range callerNames {
				request := proto.Clone(row.request)
				if request == nil {
					request = dynamicpb.NewMessage(method.Input())
				}
				setText(request, "key", client.NewKey())
				setText(request, "secret", map[callers]string{expiredToken: expired.Secret, validToken: valid.Secret}[caller])
				response, err := call(t.Context(), connections[caller], method, request)
				switch allowed := row.allowed&caller != 0; {
				case !allowed && !refused(response, err):
					t.Errorf("%s did not refuse %s: %v", name, who, err)
				case allowed && (refused(response, err) || (err != nil || row.then != 0) && connect.CodeOf(err) != row.then):
					t.Errorf("%s gave %s %v, want code %d", name, who, err, row.then)
				}
			}
		}
	}
}
