package model

import (
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
)

// Every wait for another rank is in this file. Which exchanges happen depends only on the layout and the
// batch, and all ranks of a stage make the same ones, even those with nothing to move.

// scatterValues is the size of a sum from which a second round trip costs less than sending all to all.
const scatterValues = 16 << 10

// allReduce adds the whole of a sum, of which this rank has a part, to x. For a small sum every partner adds up every
// row. For a big one each adds up some of the rows, and then they pass those round.
func (s *step) allReduce(layer int, phase fault.Phase, x device.Tensor, own partial, rows *selection) error {
	partners, self := own.sum.partners, own.sum.self
	scatter := len(partners) > 2 && rows.count*x.Width() >= scatterValues*len(s.mode.shards)
	rowsOf := func(partner int) layout.Span {
		if !scatter {
			return first(x.Rows())
		}
		return layout.Span{From: x.Rows() * partner / len(partners), To: x.Rows() * (partner + 1) / len(partners)}
	}
	mine := rowsOf(self)
	parts := s.list(len(partners))
	for i, p := range partners {
		if i == self {
			parts[i] = own.terms.Slice(mine)
			continue
		}
		parts[i] = s.scratch.Tensor(mine.Len(), p.subtrees*x.Width())
		s.mailbox.post(p.rank, own.terms.Slice(rowsOf(i)), parts[i])
	}
	if err := s.mailbox.exchange(s.group, layer, phase); err != nil {
		return err
	}
	s.dev.AddSum(x.Slice(mine), parts, &own.sum.tree, own.bias)
	if !scatter {
		return nil
	}
	for i, p := range partners {
		s.mailbox.post(p.rank, x.Slice(mine), x.Slice(rowsOf(i)))
	}
	return s.mailbox.exchange(s.group, layer, phase)
}

// swapTokensForHeads sends each other shard its heads of this rank's rows, and completes heads with those shards' rows.
func (s *step) swapTokensForHeads(layer int, heads device.Tensor, projected []device.Tensor, rows *selection) error {
	if len(s.mode.shards) == 1 {
		return nil
	}
	for i, shard := range s.mode.shards {
		s.mailbox.post(shard.rank, projected[i], heads.Slice(rows.shards[i]))
	}
	return s.mailbox.exchange(s.group, layer, fault.HeadsAllToAll)
}

// swapHeadsForTokens takes this rank's heads of all rows, and returns each shard's heads of this rank's rows.
func (s *step) swapHeadsForTokens(layer int, attended device.Tensor, widths []int, rows *selection) ([]device.Tensor, error) {
	heads := s.list(len(s.mode.shards))
	for i, shard := range s.mode.shards {
		if i == s.mode.shard {
			heads[i] = attended.Slice(rows.own)
			continue
		}
		heads[i] = s.scratch.Tensor(rows.own.Len(), widths[i])
		s.mailbox.post(shard.rank, attended.Slice(rows.shards[i]), heads[i])
	}
	if len(heads) == 1 {
		return heads, nil
	}
	return heads, s.mailbox.exchange(s.group, layer, fault.TokensAllToAll)
}

// gatherEmbeddings takes a tensor that starts with the embeddings of all tokens in this rank's run of the vocabulary.
// It fills the rest with the embeddings that this rank's rows still lack, rank after rank.
func (s *step) gatherEmbeddings(found device.Tensor, vocabs []layout.Span) error {
	if len(vocabs) == 1 {
		return nil
	}
	next := among(s.tokens, vocabs[s.rank], first(s.all.count)).To
	for rank, vocab := range vocabs {
		if rank == s.rank {
			continue
		}
		theirRows := s.all.shards[rank%len(s.mode.shards)]
		sent := among(s.tokens, vocabs[s.rank], theirRows)
		received := first(among(s.tokens, vocab, s.all.own).Len()).Plus(next)
		s.mailbox.post(rank, found.Slice(sent), found.Slice(received))
		next = received.To
	}
	return s.mailbox.exchange(s.group, fault.NoLayer, fault.EmbedGather)
}

// sendStage passes this rank's rows to the rank in the same place of the next stage. Any early state
// follows them in the same message.
func (s *step) sendStage(x, early device.Tensor) error {
	message := x
	if early.Rows() > 0 {
		message = s.stream.Tensor(x.Rows()+early.Rows(), x.Width())
		s.dev.Copy(message.Slice(first(x.Rows())), x)
		s.dev.Copy(message.Slice(first(early.Rows()).Plus(x.Rows())), early)
	}
	s.mailbox.post(s.rank+s.stageRanks, message, device.Tensor{})
	return s.mailbox.exchange(s.group, fault.NoLayer, fault.StageSend)
}

// receiveStage returns what sendStage sent. If isLate is set, the previous stage ended within the late layers.
func (s *step) receiveStage(isLate, hasEarly bool) (x, early device.Tensor, err error) {
	rows, earlyRows := s.all.own.Len(), 0
	if isLate {
		rows = s.wanted.own.Len()
	}
	if hasEarly {
		earlyRows = s.all.own.Len()
	}
	message := s.stream.Tensor(rows+earlyRows, s.hidden)
	s.mailbox.post(s.rank-s.stageRanks, device.Tensor{}, message)
	err = s.mailbox.exchange(s.group, fault.NoLayer, fault.StageReceive)
	return message.Slice(first(rows)), message.Slice(first(earlyRows).Plus(rows)), err
}

// gatherHidden takes this rank's part of the rows that need logits, and returns all of them.
func (s *step) gatherHidden(x device.Tensor) (device.Tensor, error) {
	if len(s.mode.shards) == 1 {
		return x, nil
	}
	whole := s.stream.Tensor(s.wanted.count, x.Width())
	s.dev.Copy(whole.Slice(s.wanted.own), x)
	for i, shard := range s.mode.shards {
		s.mailbox.post(shard.rank, x, whole.Slice(s.wanted.shards[i]))
	}
	if err := s.mailbox.exchange(s.group, fault.NoLayer, fault.HiddenGather); err != nil {
		return device.Tensor{}, err
	}
	return whole, nil
}
