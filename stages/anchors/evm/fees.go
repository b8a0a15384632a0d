package evm

import (
	"context"
	"errors"
	"math/big"
	"slices"
)

const (
	// stuckBlocks may pass over a transaction before it offers more, up to maxImpatientVersions times.
	stuckBlocks          = 3
	maxImpatientVersions = 8
	// Nodes take a replacement only if both prices rise by a tenth. This makes it an eighth.
	raiseDivisor = 8
)

// isStuck reports whether a transaction that is next in line should offer more.
func (p *pending) isStuck(head header) bool {
	return head.BaseFee.wei != nil && head.BaseFee.wei.Cmp(p.Terms.MaxFee) > 0 ||
		uint64(head.Number) >= p.SignedAt+stuckBlocks && len(p.Versions) < maxImpatientVersions
}

// offer signs a version of p at today's prices, and saves it as the pending transaction. It sends nothing.
func (s *Sender) offer(ctx context.Context, p pending, head header) error {
	if head.BaseFee.wei == nil {
		return errors.New("the chain has no base fee, so it does not take EIP-1559 transactions")
	}
	tip, err := ask[amount](ctx, s.Node, "eth_maxPriorityFeePerGas")
	if err != nil {
		return err
	}
	data, address := dataOf(p.Checkpoint), s.account.Address()
	gas, err := ask[count](ctx, s.Node, "eth_estimateGas", map[string]string{"from": address, "to": address, "data": hexOf(data)})
	if err != nil {
		return err
	}
	// Twice the base fee outlasts five full blocks in a row. What is not needed is not paid.
	offer := terms{Gas: uint64(gas), Tip: tip.wei, MaxFee: new(big.Int).Add(times(head.BaseFee.wei, 2), tip.wei)}
	if len(p.Versions) > 0 {
		offer = terms{Gas: max(offer.Gas, p.Terms.Gas), Tip: outbid(offer.Tip, p.Terms.Tip), MaxFee: outbid(offer.MaxFee, p.Terms.MaxFee)}
	}
	if err := s.affordable(ctx, offer); err != nil {
		return err
	}
	p.Terms, p.SignedAt = offer, uint64(head.Number)
	p.Versions = append(slices.Clip(p.Versions), s.account.sign(s.chainID, p.Nonce, offer, data))
	before := s.book.Pending
	s.book.Pending = &p
	if err := s.book.save(); err != nil {
		s.book.Pending = before
		return err
	}
	return nil
}

// outbid returns the market's price, or the least that replaces an earlier one if that is more.
func outbid(market, earlier *big.Int) *big.Int {
	least := new(big.Int).Div(earlier, big.NewInt(raiseDivisor))
	if least.Add(least, earlier).Add(least, big.NewInt(1)).Cmp(market) > 0 {
		return least
	}
	return market
}
