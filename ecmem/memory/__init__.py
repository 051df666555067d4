"""`EpisodicMemory`, and the store, links, trees and index that it is made of."""
