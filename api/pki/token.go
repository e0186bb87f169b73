package pki

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"

	"github.com/batchd/batchd/api"
)

const tokenPrefix = "batchd1"

// Token is a join token. The hash lets a new daemon recognise the cluster
// before it gives away the secret.
type Token struct {
	Role   api.Role
	CAHash []byte
	Secret string
}

// NewSecret makes a token's secret.
func NewSecret() string { return strings.ToLower(rand.Text()) }

// Hash is how a CA certificate is pinned and a secret is stored.
func Hash(data []byte) []byte {
	sum := sha256.Sum256(data)
	return sum[:]
}

// TokenID names a token in listings without revealing it.
func TokenID(secretHash []byte) string { return hex.EncodeToString(secretHash[:6]) }

func (t Token) String() string {
	return strings.Join([]string{tokenPrefix, t.Role.Word(), hex.EncodeToString(t.CAHash), t.Secret}, "-")
}

// ParseRole reads server or agent.
func ParseRole(word string) (api.Role, bool) {
	role := api.Role(api.Role_value["ROLE_"+strings.ToUpper(word)])
	return role, role != api.Role_ROLE_UNSPECIFIED
}

// ParseToken reads a token, whatever space or byte-order mark surrounds it.
func ParseToken(text string) (Token, error) {
	fields := strings.Split(strings.ToLower(strings.Trim(text, "\ufeff \t\r\n")), "-")
	if len(fields) == 4 && fields[0] == tokenPrefix && fields[3] != "" {
		role, ok := ParseRole(fields[1])
		if hash, err := hex.DecodeString(fields[2]); ok && err == nil && len(hash) == sha256.Size {
			return Token{role, hash, fields[3]}, nil
		}
	}
	return Token{}, errors.New("not a join token: copy server.token or agent.token from the first server's data directory, or run batchd token create")
}
