package identity

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"strings"

	"qalsh/events/codec"
)

const tokenSumBytes = 4

// ErrOtherToken means that a token does not start as its kind does.
var ErrOtherToken = errors.New("it is another kind of token")

// EncodeToken returns v as one word. A checksum tells a bad paste from a bad key.
func EncodeToken[T any](prefix string, v *T) string {
	body := codec.Encode(v)
	sum := sha256.Sum256(body)
	return prefix + base64.RawURLEncoding.EncodeToString(append(body, sum[:tokenSumBytes]...))
}

// DecodeToken is the inverse of EncodeToken. It ignores the white space that pasting adds.
func DecodeToken[T any](prefix, token string) (*T, error) {
	encoded, ok := strings.CutPrefix(strings.Join(strings.Fields(token), ""), prefix)
	if !ok {
		return nil, ErrOtherToken
	}
	damaged := errors.New("the invite is cut short or mistyped: copy the whole token again")
	raw, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || len(raw) < tokenSumBytes {
		return nil, damaged
	}
	body, tail := raw[:len(raw)-tokenSumBytes], raw[len(raw)-tokenSumBytes:]
	if sum := sha256.Sum256(body); !bytes.Equal(tail, sum[:tokenSumBytes]) {
		return nil, damaged
	}
	v, err := codec.Decode[T](body)
	if err != nil {
		return nil, damaged
	}
	return v, nil
}
