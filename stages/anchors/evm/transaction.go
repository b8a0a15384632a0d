// Package evm puts a checkpoint's hash on an Ethereum-compatible chain, as the
// data of an EIP-1559 transaction from an account to itself, and reads it back.
package evm

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math/big"
	"slices"

	"github.com/decred/dcrd/dcrec/secp256k1/v4"
	"github.com/decred/dcrd/dcrec/secp256k1/v4/ecdsa"
	"golang.org/x/crypto/sha3"

	"qalsh/events/identity"
)

const (
	dynamicFeeType = 0x02
	addressBytes   = 20
	// compactOffset is what SignCompact adds to the recovery id.
	compactOffset = 27

	rlpString, rlpList, rlpShort = 0x80, 0xc0, 55
)

// Account is a key that pays for transactions.
type Account struct {
	key     *secp256k1.PrivateKey
	address []byte
}

// ReadAccount reads a private key in hex from a file that only its owner can read.
func ReadAccount(path string) (*Account, error) {
	data, err := identity.ReadTrusted(path, identity.OwnerOnly)
	if err != nil {
		return nil, fmt.Errorf("key_file: %w", err)
	}
	secret, err := hex.DecodeString(string(bytes.TrimPrefix(bytes.TrimSpace(data), []byte("0x"))))
	var scalar secp256k1.ModNScalar
	if err != nil || len(secret) != secp256k1.PrivKeyBytesLen || scalar.SetByteSlice(secret) || scalar.IsZero() {
		return nil, fmt.Errorf("key_file: %s must hold a secp256k1 private key as 64 hex digits", path)
	}
	key := secp256k1.NewPrivateKey(&scalar)
	hash := keccak(key.PubKey().SerializeUncompressed()[1:])
	return &Account{key: key, address: hash[len(hash)-addressBytes:]}, nil
}

// Address is where to send the account funds.
func (a *Account) Address() string { return hexOf(a.address) }

// terms are what a transaction offers to pay. The two prices are in wei for each unit of gas.
type terms struct {
	Gas    uint64   `json:"gas"`
	Tip    *big.Int `json:"tip"`
	MaxFee *big.Int `json:"max_fee"`
}

func (t terms) worstCost() *big.Int { return times(t.MaxFee, t.Gas) }

func times(price *big.Int, n uint64) *big.Int {
	return new(big.Int).Mul(price, new(big.Int).SetUint64(n))
}

// signed is a transaction as a node takes it, in hex.
type signed struct {
	Hash string `json:"hash"`
	Raw  string `json:"raw"`
}

func (a *Account) sign(chainID, nonce uint64, offer terms, data []byte) signed {
	number := func(n uint64) []byte { return rlpNumber(new(big.Int).SetUint64(n)) }
	value, accessList := number(0), rlpHeaded(rlpList, nil)
	fields := slices.Concat(
		number(chainID), number(nonce), rlpNumber(offer.Tip), rlpNumber(offer.MaxFee), number(offer.Gas),
		rlpBytes(a.address), value, rlpBytes(data), accessList,
	)
	typed := func(fields []byte) []byte { return append([]byte{dynamicFeeType}, rlpHeaded(rlpList, fields)...) }
	signature := ecdsa.SignCompact(a.key, keccak(typed(fields)), false)
	parity, r, s := signature[0]-compactOffset, new(big.Int).SetBytes(signature[1:33]), new(big.Int).SetBytes(signature[33:])
	raw := typed(slices.Concat(fields, number(uint64(parity)), rlpNumber(r), rlpNumber(s)))
	return signed{Hash: hexOf(keccak(raw)), Raw: hexOf(raw)}
}

func rlpNumber(n *big.Int) []byte { return rlpBytes(n.Bytes()) }

func rlpBytes(b []byte) []byte {
	if len(b) == 1 && b[0] < rlpString {
		return b
	}
	return rlpHeaded(rlpString, b)
}

func rlpHeaded(kind byte, payload []byte) []byte {
	if len(payload) <= rlpShort {
		return append([]byte{kind + byte(len(payload))}, payload...)
	}
	length := big.NewInt(int64(len(payload))).Bytes()
	return slices.Concat([]byte{kind + rlpShort + byte(len(length))}, length, payload)
}

func keccak(data []byte) []byte {
	hash := sha3.NewLegacyKeccak256()
	hash.Write(data)
	return hash.Sum(nil)
}

func hexOf(b []byte) string { return "0x" + hex.EncodeToString(b) }
