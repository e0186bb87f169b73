package fsm

import (
	"slices"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/fsm/policy"
)

func (m *Machine) found(op *api.FoundOp) {
	if v := &m.state; v.Founding == nil {
		v.Founding, v.Servers, v.Tokens, v.Policy = op.Founding, []*api.Server{op.Server}, op.Tokens, op.Policy
	}
}

func (m *Machine) enrol(op *api.EnrolOp) error {
	switch {
	case m.state.isRevoked(op.KeyId):
		return api.LockedOut(op.Role, op.Name)
	case op.Role == api.Role_ROLE_AGENT:
		return m.enrolNode(op)
	case m.state.Server(op.Name).GetKeyId() == op.KeyId:
		return nil
	}
	m.removeServer(op.Name)
	m.state.Servers = append(m.state.Servers, &api.Server{Name: op.Name, KeyId: op.KeyId})
	return nil
}

func (m *Machine) removeServer(name string) {
	m.revoke(m.state.Server(name).GetKeyId())
	m.state.Servers = slices.DeleteFunc(slices.Clone(m.state.Servers), func(s *api.Server) bool { return s.Name == name })
}

// Server is the server of that name, or nil.
func (v *View) Server(name string) *api.Server {
	if i := slices.IndexFunc(v.Servers, func(s *api.Server) bool { return s.Name == name }); i >= 0 {
		return v.Servers[i]
	}
	return nil
}

// Expired reports whether a token has run out at a time.
func Expired(token *api.Token, nowNs int64) bool {
	return token.ExpiresAtNs != 0 && token.ExpiresAtNs <= nowNs
}

func (m *Machine) addToken(token *api.Token) {
	m.state.Tokens = append(slices.DeleteFunc(slices.Clone(m.state.Tokens), func(t *api.Token) bool {
		return t.Id == token.Id || Expired(t, m.state.now)
	}), token)
}

func (m *Machine) revokeTokens(ids []string) {
	m.state.Tokens = slices.DeleteFunc(slices.Clone(m.state.Tokens), func(t *api.Token) bool { return slices.Contains(ids, t.Id) })
}

// revoke locks a key out, and lets go of the keys whose last certificate has expired.
func (m *Machine) revoke(keyID string) {
	v := &m.state
	if keyID == "" {
		return
	}
	at := v.now
	if n := len(v.Revoked); n > 0 {
		at = max(at, v.Revoked[n-1].AtNs+1)
	}
	v.Revoked = append(slices.Clip(api.RevokedAfter(v.Revoked, v.now-int64(api.CertificateLife))), &api.Revocation{KeyId: keyID, AtNs: at})
	m.effects.LockOut = true
}

func (v *View) isRevoked(keyID string) bool {
	return slices.ContainsFunc(v.Revoked, func(r *api.Revocation) bool { return r.KeyId == keyID })
}

func (m *Machine) setPolicy(next *api.Policy) error {
	for _, queue := range m.state.Policy.Queues {
		if policy.Queue(next, queue.Name) != nil {
			continue
		}
		// A member may be in another queue than its array, so the records decide and not the tallies.
		for job := range m.state.jobs.values() {
			if job.Spec.Queue == queue.Name && !job.State.Finished() {
				return refuse("the policy has no queue %q, but job %s is in it: keep the queue until its jobs end, or move them with batchd alter --queue", queue.Name, job.ID())
			}
		}
	}
	for _, r := range next.Reservations {
		if policy.Named(m.state.reservations, r.Name) != nil {
			return refuse("an operator has made a reservation named %s already: delete that one, or rename the policy's", r.Name)
		}
	}
	m.accrueAll()
	before := m.state.Policy
	m.state.Policy = next
	m.relist(before)
	m.numberFrom(next.NextJobNumber)
	m.effects.Schedule = true
	return nil
}
